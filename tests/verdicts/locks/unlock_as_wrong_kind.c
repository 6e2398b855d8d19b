// expect: misuse
// A read-write lock is unlocked as a mutex.
#include <pthread.h>

static pthread_rwlock_t lock = PTHREAD_RWLOCK_INITIALIZER;

int main(void) {
    pthread_rwlock_rdlock(&lock);
    pthread_mutex_unlock((pthread_mutex_t *)&lock); // HERE
    return 0;
}
