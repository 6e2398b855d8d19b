// expect: misuse
// Nobody holds the mutex, but a condition wait is going to take it back.
#include <pthread.h>
#include <semaphore.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static sem_t waiting;
static int done;

static void *work(void *arg) {
    pthread_mutex_lock(&lock);
    sem_post(&waiting);
    while (!done)
        pthread_cond_wait(&changed, &lock); // HERE
    pthread_mutex_unlock(&lock);
    return NULL;
}

int main(void) {
    sem_init(&waiting, 0, 0);
    pthread_t thread;
    pthread_create(&thread, NULL, work, NULL);
    sem_wait(&waiting);
    pthread_mutex_lock(&lock);
    done = 1;
    pthread_mutex_unlock(&lock);
    pthread_mutex_destroy(&lock); // HERE
    pthread_cond_signal(&changed);
    pthread_join(thread, NULL);
    return 0;
}
