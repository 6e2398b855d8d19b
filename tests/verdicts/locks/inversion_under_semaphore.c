// expect: clean
// A semaphore that admits one thread is a gate.
#include <pthread.h>
#include <semaphore.h>
#include <unistd.h>

static pthread_mutex_t locks[2] = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_MUTEX_INITIALIZER};
static sem_t semaphore;

static void nest(int outer) {
    pthread_mutex_lock(&locks[outer]);
    pthread_mutex_lock(&locks[!outer]);
    pthread_mutex_unlock(&locks[!outer]);
    pthread_mutex_unlock(&locks[outer]);
}

static void *work(void *arg) {
    sem_wait(&semaphore);
    nest(0);
    sem_post(&semaphore);
    return NULL;
}

int main(void) {
    sem_init(&semaphore, 0, 1);
    pthread_t thread;
    pthread_create(&thread, NULL, work, NULL);
    usleep(100000);
    sem_wait(&semaphore);
    nest(1);
    sem_post(&semaphore);
    pthread_join(thread, NULL);
    return 0;
}
