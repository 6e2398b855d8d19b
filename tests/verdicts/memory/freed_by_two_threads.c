// expect: use-after-free
// Each of two threads frees one block, and each keeps it in a cache of its own, so glibc does not notice.
#include <pthread.h>
#include <semaphore.h>
#include <stdlib.h>
#include <unistd.h>

static sem_t freed;

static void *release(void *block) {
    free(block); // HERE
    sem_post(&freed);
    pause();
    return NULL;
}

int main(void) {
    void *block = malloc(40);
    pthread_t thread;
    sem_init(&freed, 0, 0);
    pthread_create(&thread, NULL, release, block);
    sem_wait(&freed);
    free(block); // HERE
    _exit(0);
}
