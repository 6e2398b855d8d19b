// expect: data-race
// The program asks that a mutex should not hide races.
#include <pthread.h>
#include <sched.h>
#include <valgrind/drd.h>

static volatile int turn;

static void wait_for_turn(int mine) {
    while (turn != mine)
        sched_yield();
}

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
volatile int payload;

static void *first(void *arg) {
    payload = 1; // HERE
    pthread_mutex_lock(&lock);
    pthread_mutex_unlock(&lock);
    turn = 1;
    return NULL;
}

static void second(void) {
    pthread_mutex_lock(&lock);
    pthread_mutex_unlock(&lock);
    payload = 2; // HERE
}

int main(void) {
    DRD_IGNORE_VAR(turn);
    VALGRIND_DO_CLIENT_REQUEST_STMT(VG_USERREQ__DRD_IGNORE_MUTEX_ORDERING, &lock, 0, 0, 0, 0);
    pthread_t thread;
    pthread_create(&thread, NULL, first, NULL);
    wait_for_turn(1);
    second();
    pthread_join(thread, NULL);
    return 0;
}
