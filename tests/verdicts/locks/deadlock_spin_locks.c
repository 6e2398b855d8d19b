// expect: deadlock
// Each thread spins on the lock that the other holds, and neither ever sleeps.
#include <pthread.h>

static pthread_spinlock_t locks[2];
static pthread_barrier_t both_hold_one;

static void *work(void *second) {
    pthread_spin_lock(&locks[second == NULL]);
    pthread_barrier_wait(&both_hold_one);
    pthread_spin_lock(&locks[second != NULL]); // HERE
    return NULL;
}

int main(void) {
    pthread_spin_init(&locks[0], 0);
    pthread_spin_init(&locks[1], 0);
    pthread_barrier_init(&both_hold_one, NULL, 2);
    pthread_t thread;
    pthread_create(&thread, NULL, work, NULL);
    work(locks);
    pthread_join(thread, NULL);
    return 0;
}
