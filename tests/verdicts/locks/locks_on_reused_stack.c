// expect: clean
// Each call has new mutexes at the old addresses, and lends them to a thread that nests them its own way.
#include <pthread.h>
#include <semaphore.h>

struct job {
    pthread_mutex_t *outer, *inner;
    sem_t done;
};

static void *nest(void *arg) {
    struct job *job = arg;
    pthread_mutex_lock(job->outer);
    pthread_mutex_lock(job->inner);
    pthread_mutex_unlock(job->inner);
    pthread_mutex_unlock(job->outer);
    sem_post(&job->done);
    return NULL;
}

__attribute__((noinline)) static void run(int first) {
    pthread_mutex_t locks[2] = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_MUTEX_INITIALIZER};
    struct job job = {&locks[first], &locks[!first]};
    sem_init(&job.done, 0, 0);
    pthread_t thread;
    pthread_create(&thread, NULL, nest, &job);
    pthread_detach(thread);
    sem_wait(&job.done);
}

int main(void) {
    for (int i = 0; i < 6; i++)
        run(i % 2);
    return 0;
}
