// says: deadlock: thread 2 waits for `ready`, thread 1
// says: thread 1 is joining thread 2
// says: no thread is left to signal `ready`
#include <pthread.h>

pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
pthread_cond_t ready = PTHREAD_COND_INITIALIZER;

static void *consume(void *unused) {
    pthread_mutex_lock(&mutex);
    pthread_cond_wait(&ready, &mutex);
    pthread_mutex_unlock(&mutex);
    return unused;
}

int main(void) {
    pthread_t consumer;
    pthread_cond_signal(&ready);
    pthread_create(&consumer, 0, consume, 0);
    pthread_join(consumer, 0);
}
