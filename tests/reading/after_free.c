// says: use after free of `job->attempts`
// says: 8 bytes into a heap block of 16 bytes, allocated by thread 1
// says: #1 new_job at
#include <pthread.h>
#include <stdlib.h>

struct job { long id; volatile long attempts; };

__attribute__((noinline)) struct job *new_job(long id) {
    struct job *job = malloc(sizeof *job);
    *job = (struct job){id, 0};
    return job;
}

static void *run(void *job) {
    free(job);
    return NULL;
}

int main(void) {
    struct job *job = new_job(1);
    pthread_t runner;
    pthread_create(&runner, NULL, run, job);
    pthread_join(runner, NULL);
    return job->attempts == -1;
}
