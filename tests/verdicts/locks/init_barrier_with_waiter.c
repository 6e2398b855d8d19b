// expect: misuse
// A barrier is initialised again under a waiter.
#include <pthread.h>
#include <unistd.h>

static pthread_barrier_t barrier;

static void *work(void *arg) {
    pthread_barrier_wait(&barrier); // HERE
    return NULL;
}

int main(void) {
    pthread_barrier_init(&barrier, NULL, 2);
    pthread_t thread;
    pthread_create(&thread, NULL, work, NULL);
    usleep(500000);
    pthread_barrier_init(&barrier, NULL, 2); // HERE
    return 0;
}
