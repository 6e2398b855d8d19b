// expect: lock-order
// The semaphore serves as a lock, which either thread may take first.
#include <pthread.h>
#include <semaphore.h>
#include <unistd.h>

static pthread_mutex_t locks[2] = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_MUTEX_INITIALIZER};
static sem_t semaphore;

static void nest(int outer) {
    pthread_mutex_lock(&locks[outer]);
    pthread_mutex_lock(&locks[!outer]); // HERE
    pthread_mutex_unlock(&locks[!outer]);
    pthread_mutex_unlock(&locks[outer]);
}

static void *work(void *arg) {
    nest(0);
    sem_wait(&semaphore);
    sem_post(&semaphore);
    return NULL;
}

int main(void) {
    sem_init(&semaphore, 0, 1);
    pthread_t thread;
    pthread_create(&thread, NULL, work, NULL);
    usleep(100000);
    sem_wait(&semaphore);
    sem_post(&semaphore);
    nest(1);
    pthread_join(thread, NULL);
    return 0;
}
