// expect: data-race
// A signal of a condition orders nothing for the reader of a queue.
#include <pthread.h>
#include <sched.h>
#include <valgrind/helgrind.h>

static volatile int turn;

static void wait_for_turn(int mine) {
    while (turn != mine)
        sched_yield();
}

volatile int payload;

static void *first(void *arg) {
    payload = 1; // HERE
    ANNOTATE_CONDVAR_SIGNAL(&turn);
    turn = 1;
    return NULL;
}

static void second(void) {
    ANNOTATE_PCQ_GET(&turn);
    payload = 2; // HERE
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
