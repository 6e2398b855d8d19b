// expect: misuse
// A semaphore is destroyed under a waiter.
#include <pthread.h>
#include <semaphore.h>
#include <unistd.h>

static sem_t semaphore;

static void *work(void *arg) {
    sem_wait(&semaphore); // HERE
    return NULL;
}

int main(void) {
    sem_init(&semaphore, 0, 0);
    pthread_t thread;
    pthread_create(&thread, NULL, work, NULL);
    usleep(500000);
    sem_destroy(&semaphore); // HERE
    return 0;
}
