// expect: deadlock
// The kernel, not the C library, keeps the waiters of these mutexes.
#include <pthread.h>

static pthread_mutex_t locks[2];
static pthread_barrier_t both_hold_one;

static void *work(void *second) {
    pthread_mutex_lock(&locks[second == NULL]);
    pthread_barrier_wait(&both_hold_one);
    pthread_mutex_lock(&locks[second != NULL]); // HERE
    return NULL;
}

int main(void) {
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setprotocol(&attributes, PTHREAD_PRIO_INHERIT);
    pthread_mutex_init(&locks[0], &attributes);
    pthread_mutex_init(&locks[1], &attributes);
    pthread_barrier_init(&both_hold_one, NULL, 2);
    pthread_t thread;
    pthread_create(&thread, NULL, work, NULL);
    work(locks);
    pthread_join(thread, NULL);
    return 0;
}
