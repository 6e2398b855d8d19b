// expect: clean
// ThreadSanitizer's interface describes a hand-off and a recursive mutex, whose insides are not checked.
#include <pthread.h>
#include <sched.h>

#include "stubs.h"

static volatile int turn;

static void wait_for_turn(int mine) {
    while (turn != mine)
        sched_yield();
}

static int mutex;
volatile int inside, guarded, handed_over;

static void lock(unsigned flags, int levels) {
    __tsan_mutex_pre_lock(&mutex, flags);
    inside++;
    __tsan_mutex_post_lock(&mutex, flags, levels);
}

static int unlock(unsigned flags) {
    int levels = __tsan_mutex_pre_unlock(&mutex, flags);
    inside--;
    __tsan_mutex_post_unlock(&mutex, flags);
    return levels;
}

static void *first(void *arg) {
    handed_over = 1;
    __tsan_release(&mutex);
    lock(0, 0);
    lock(0, 0);
    lock(RECURSIVE_LOCK, unlock(RECURSIVE_UNLOCK));
    unlock(0);
    guarded = 1;
    unlock(0);
    turn = 1;
    return NULL;
}

static void second(void) {
    __tsan_acquire(&mutex);
    handed_over = 2;
    lock(TRY_LOCK, 0);
    guarded = 2;
    unlock(0);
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
