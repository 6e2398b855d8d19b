// expect: clean
// The threads change their order together, after many rounds.
#include <pthread.h>

static pthread_mutex_t locks[2] = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_MUTEX_INITIALIZER};
static pthread_barrier_t barrier;

static void nest(int outer) {
    pthread_mutex_lock(&locks[outer]);
    pthread_mutex_lock(&locks[!outer]);
    pthread_mutex_unlock(&locks[!outer]);
    pthread_mutex_unlock(&locks[outer]);
}

static void *work(void *arg) {
    for (int round = 0; round < 100; round++) {
        nest(round >= 90);
        pthread_barrier_wait(&barrier);
    }
    return NULL;
}

int main(void) {
    pthread_barrier_init(&barrier, NULL, 2);
    pthread_t thread;
    pthread_create(&thread, NULL, work, NULL);
    for (int round = 0; round < 100; round++) {
        nest(round >= 90);
        pthread_barrier_wait(&barrier);
    }
    pthread_join(thread, NULL);
    return 0;
}
