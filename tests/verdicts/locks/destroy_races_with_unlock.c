// expect: data-race
// The post comes before the unlock, so only the sleep keeps the mutex from being destroyed while held.
#include <pthread.h>
#include <semaphore.h>
#include <unistd.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static sem_t done;

static void *work(void *arg) {
    pthread_mutex_lock(&lock); // HERE
    sem_post(&done);
    pthread_mutex_unlock(&lock);
    return NULL;
}

int main(void) {
    sem_init(&done, 0, 0);
    pthread_t thread;
    pthread_create(&thread, NULL, work, NULL);
    sem_wait(&done);
    usleep(100000);
    pthread_mutex_destroy(&lock); // HERE
    pthread_join(thread, NULL);
    return 0;
}
