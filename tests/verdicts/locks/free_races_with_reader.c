// expect: data-race
// One reader does not come after another, so it may not free their lock.
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

static pthread_rwlock_t *lock;

static void *work(void *arg) {
    pthread_rwlock_rdlock(lock); // HERE
    pthread_rwlock_unlock(lock);
    return NULL;
}

int main(void) {
    lock = calloc(1, sizeof *lock);
    pthread_t thread;
    pthread_create(&thread, NULL, work, NULL);
    usleep(100000);
    pthread_rwlock_rdlock(lock);
    pthread_rwlock_unlock(lock);
    free(lock); // HERE
    pthread_join(thread, NULL);
    return 0;
}
