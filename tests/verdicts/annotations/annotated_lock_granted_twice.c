// expect: misuse
// A broken lock admits a writer beside a reader.
#include <pthread.h>
#include <sched.h>
#include <valgrind/helgrind.h>

static volatile int turn;

static void wait_for_turn(int mine) {
    while (turn != mine)
        sched_yield();
}

static int lock;

static void *first(void *arg) {
    ANNOTATE_RWLOCK_ACQUIRED(&lock, 0); // HERE
    turn = 1;
    wait_for_turn(2);
    ANNOTATE_RWLOCK_RELEASED(&lock, 0);
    turn = 1;
    return NULL;
}

static void second(void) {
    ANNOTATE_RWLOCK_ACQUIRED(&lock, 1); // HERE
    ANNOTATE_RWLOCK_RELEASED(&lock, 1);
    turn = 2;
}

int main(void) {
    VALGRIND_HG_DISABLE_CHECKING(&turn, sizeof turn);
    pthread_t thread;
    pthread_create(&thread, NULL, first, NULL);
    wait_for_turn(1);
    second();
    pthread_join(thread, NULL);
    return 0;
}
