// expect: deadlock
// Two threads yield for ever, each waiting for the annotated lock that the other holds.
#include <pthread.h>
#include <sched.h>

#include "unsnarl.h"

static int locks[2];
static pthread_barrier_t both_hold_one;

static void lock(int *word) {
    unsnarl_lock_acquiring(word, UNSNARL_EXCLUSIVE);
    while (__atomic_exchange_n(word, 1, __ATOMIC_ACQUIRE))
        sched_yield();
    unsnarl_lock_acquired(word, UNSNARL_EXCLUSIVE);
}

static void *work(void *second) {
    lock(&locks[second == NULL]);
    pthread_barrier_wait(&both_hold_one);
    lock(&locks[second != NULL]); // HERE
    return NULL;
}

int main(void) {
    pthread_barrier_init(&both_hold_one, NULL, 2);
    pthread_t thread;
    pthread_create(&thread, NULL, work, NULL);
    work(locks);
    pthread_join(thread, NULL);
    return 0;
}
