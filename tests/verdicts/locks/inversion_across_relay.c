// expect: clean
// The order passes through a creation, a semaphore and a join.
#include <pthread.h>
#include <semaphore.h>

static pthread_mutex_t locks[2] = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_MUTEX_INITIALIZER};
static sem_t semaphore;

static void *post(void *arg) {
    sem_post(&semaphore);
    return NULL;
}

static void *await(void *arg) {
    sem_wait(&semaphore);
    return NULL;
}

static void run(void *start(void *)) {
    pthread_t thread;
    pthread_create(&thread, NULL, start, NULL);
    pthread_join(thread, NULL);
}

static void nest(int outer) {
    pthread_mutex_lock(&locks[outer]);
    pthread_mutex_lock(&locks[!outer]);
    pthread_mutex_unlock(&locks[!outer]);
    pthread_mutex_unlock(&locks[outer]);
}

static void *work(void *arg) {
    nest(0);
    run(post);
    return NULL;
}

int main(void) {
    sem_init(&semaphore, 0, 0);
    pthread_t thread;
    pthread_create(&thread, NULL, work, NULL);
    run(await);
    nest(1);
    pthread_join(thread, NULL);
    return 0;
}
