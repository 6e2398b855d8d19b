// expect: use-after-free
// The waiter sees the flag without waiting, and frees the condition before it is signalled.
#include <pthread.h>
#include <semaphore.h>
#include <stdlib.h>
#include <unistd.h>

static struct job {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    int done;
} *job;
static sem_t is_freed;

static void *work(void *arg) {
    pthread_mutex_lock(&job->lock);
    job->done = 1;
    pthread_mutex_unlock(&job->lock);
    sem_wait(&is_freed);
    pthread_cond_signal(&job->changed); // HERE
    return NULL;
}

int main(void) {
    job = calloc(1, sizeof *job);
    sem_init(&is_freed, 0, 0);
    pthread_t thread;
    pthread_create(&thread, NULL, work, NULL);
    for (int done = 0; !done; usleep(1000)) {
        pthread_mutex_lock(&job->lock);
        done = job->done;
        pthread_mutex_unlock(&job->lock);
    }
    free(job); // HERE
    sem_post(&is_freed);
    pthread_join(thread, NULL);
    return 0;
}
