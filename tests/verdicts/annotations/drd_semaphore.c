// expect: clean
// DRD's semaphore orders a hand-off, and its threads have numbers and names.
#include <pthread.h>
#include <sched.h>
#include <valgrind/drd.h>

static volatile int turn;

static void wait_for_turn(int mine) {
    while (turn != mine)
        sched_yield();
}

static int semaphore;
volatile int payload;

static void *first(void *arg) {
    ANNOTATE_THREAD_NAME("first");
    payload = DRD_GET_DRD_THREADID;
    ANNOTATE_SEM_POST_PRE(&semaphore);
    turn = 1;
    return NULL;
}

static void second(void) {
    ANNOTATE_SEM_WAIT_PRE(&semaphore);
    ANNOTATE_SEM_WAIT_POST(&semaphore);
    payload -= DRD_GET_VALGRIND_THREADID;
    ANNOTATE_SEM_DESTROY_POST(&semaphore);
}

int main(void) {
    DRD_IGNORE_VAR(turn);
    ANNOTATE_SEM_INIT_PRE(&semaphore, 0);
    pthread_t thread;
    pthread_create(&thread, NULL, first, NULL);
    wait_for_turn(1);
    second();
    pthread_join(thread, NULL);
    return payload != 1;
}
