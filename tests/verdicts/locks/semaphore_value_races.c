// expect: data-race
// A semaphore's value is stored in a variable that another thread reads.
#include <pthread.h>
#include <semaphore.h>
#include <unistd.h>

static sem_t semaphore;
static int value;

static void *work(void *arg) {
    sem_getvalue(&semaphore, &value); // HERE
    return NULL;
}

int main(void) {
    sem_init(&semaphore, 0, 0);
    pthread_t thread;
    pthread_create(&thread, NULL, work, NULL);
    usleep(100000);
    if (value) // HERE
        return 1;
    pthread_join(thread, NULL);
    return 0;
}
