// expect: misuse
// A semaphore is freed under a waiter that has a time-out.
#include <pthread.h>
#include <semaphore.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

static sem_t *semaphore, started;

static void *work(void *arg) {
    sem_post(&started);
    sem_timedwait(semaphore, &(struct timespec){time(NULL) + 3600}); // HERE
    return NULL;
}

int main(void) {
    semaphore = malloc(sizeof *semaphore);
    sem_init(semaphore, 0, 0);
    sem_init(&started, 0, 0);
    pthread_t thread;
    pthread_create(&thread, NULL, work, NULL);
    sem_wait(&started);
    usleep(200000);
    free(semaphore); // HERE
    return 0;
}
