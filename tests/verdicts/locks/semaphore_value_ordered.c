// expect: clean
// A semaphore's value is stored before the post that its reader waits for.
#include <pthread.h>
#include <semaphore.h>

static sem_t semaphore;
static int value;

static void *work(void *arg) {
    sem_getvalue(&semaphore, &value);
    sem_post(&semaphore);
    return NULL;
}

int main(void) {
    sem_init(&semaphore, 0, 0);
    pthread_t thread;
    pthread_create(&thread, NULL, work, NULL);
    sem_wait(&semaphore);
    if (value)
        return 1;
    pthread_join(thread, NULL);
    return 0;
}
