// expect: clean
// The waiter frees the semaphore as soon as its wait is over.
#include <pthread.h>
#include <semaphore.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

static sem_t *semaphore;

static void *work(void *arg) {
    usleep(50000);
    sem_post(semaphore);
    return NULL;
}

int main(void) {
    semaphore = malloc(sizeof *semaphore);
    sem_init(semaphore, 0, 0);
    pthread_t thread;
    pthread_create(&thread, NULL, work, NULL);
    sem_timedwait(semaphore, &(struct timespec){time(NULL) + 3600});
    free(semaphore);
    pthread_join(thread, NULL);
    return 0;
}
