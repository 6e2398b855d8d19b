// expect: data-race
// A piece goes back to its pool with nothing to say that its reader has finished.
#include <pthread.h>
#include <sched.h>

#include "unsnarl.h"

static volatile int turn;

static void wait_for_turn(int mine) {
    while (turn != mine)
        sched_yield();
}

volatile int piece;

static void *first(void *arg) {
    (void)piece; // HERE
    turn = 1;
    return NULL;
}

static void second(void) {
    unsnarl_pool_freeing(&piece, sizeof piece); // HERE
}

int main(void) {
    unsnarl_ignore_range(&turn, sizeof turn);
    pthread_t thread;
    pthread_create(&thread, NULL, first, NULL);
    wait_for_turn(1);
    second();
    pthread_join(thread, NULL);
    return 0;
}
