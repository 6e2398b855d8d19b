// expect: clean
// unsnarl.h explains a hand-off, a read-write lock, a pool and a racy statistic.
#include <assert.h>
#include <pthread.h>
#include <sched.h>

#include "unsnarl.h"

static volatile int turn;

static void wait_for_turn(int mine) {
    while (turn != mine)
        sched_yield();
}

static int lock;
volatile int handed_over, guarded, piece, statistic, peeked;

static void *first(void *arg) {
    assert(unsnarl_is_running());
    unsnarl_name_thread("first");
    handed_over = 1;
    unsnarl_happens_before(&turn);
    unsnarl_lock_acquiring(&lock, UNSNARL_EXCLUSIVE);
    unsnarl_lock_acquired(&lock, UNSNARL_EXCLUSIVE);
    guarded = 1;
    unsnarl_lock_releasing(&lock);
    piece = peeked = 1;
    unsnarl_pool_freeing(&piece, sizeof piece);
    statistic = 1;
    turn = 1;
    return NULL;
}

static void second(void) {
    unsnarl_happens_after(&turn);
    unsnarl_forget_tag(&turn);
    handed_over = 2;
    unsnarl_lock_acquired(&lock, UNSNARL_SHARED | UNSNARL_TRY);
    (void)guarded;
    unsnarl_lock_releasing(&lock);
    unsnarl_lock_destroyed(&lock);
    unsnarl_pool_allocated(&piece, sizeof piece);
    piece = 2;
    unsnarl_ignore_begin();
    (void)peeked;
    unsnarl_ignore_end();
    statistic = 2;
}

int main(void) {
    unsnarl_ignore_range(&turn, sizeof turn);
    unsnarl_ignore_range(&statistic, sizeof statistic);
    unsnarl_lock_created(&lock);
    pthread_t thread;
    pthread_create(&thread, NULL, first, NULL);
    wait_for_turn(1);
    second();
    pthread_join(thread, NULL);
    return 0;
}
