// expect: clean
// Empty functions with the right names explain four kinds of sharing.
#include <pthread.h>
#include <sched.h>

#include "stubs.h"

static volatile int turn;

static void wait_for_turn(int mine) {
    while (turn != mine)
        sched_yield();
}

static int lock;
volatile int ignored, renewed, guarded, handed_over;

static void *first(void *arg) {
    handed_over = 1;
    AnnotateHappensBefore(AT, &turn);
    AnnotateRWLockAcquired(AT, &lock, 0);
    guarded = 1;
    AnnotateRWLockReleased(AT, &lock, 0);
    ignored = renewed = 1;
    turn = 1;
    return NULL;
}

static void second(void) {
    AnnotateHappensAfter(AT, &turn);
    handed_over = 2;
    AnnotateRWLockAcquired(AT, &lock, 1);
    guarded = 2;
    AnnotateRWLockReleased(AT, &lock, 1);
    AnnotateIgnoreWritesBegin(AT);
    ignored = 2;
    AnnotateIgnoreWritesEnd(AT);
    AnnotateNewMemory(AT, &renewed, sizeof renewed);
    renewed = 2;
}

int main(void) {
    AnnotateBenignRaceSized(AT, &turn, sizeof turn, "a flag");
    pthread_t thread;
    pthread_create(&thread, NULL, first, NULL);
    wait_for_turn(1);
    second();
    pthread_join(thread, NULL);
    return 0;
}
