// expect: clean
// Tries by the owner fail, and waits time out.
#include <pthread.h>
#include <semaphore.h>
#include <time.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static sem_t semaphore;

int main(void) {
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_settype(&attributes, PTHREAD_MUTEX_ERRORCHECK);
    pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(&lock, &attributes);
    pthread_mutex_lock(&lock);
    pthread_mutex_trylock(&lock);
    pthread_cond_timedwait(&changed, &lock, &(struct timespec){time(NULL)});
    pthread_mutex_unlock(&lock);
    pthread_mutex_destroy(&lock);
    sem_init(&semaphore, 0, 0);
    sem_trywait(&semaphore);
    sem_timedwait(&semaphore, &(struct timespec){time(NULL)});
    sem_destroy(&semaphore);
    return 0;
}
