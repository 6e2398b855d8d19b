// expect: lock-order
// Only one thread changes its order at the barrier.
#include <pthread.h>
#include <unistd.h>

static pthread_mutex_t locks[2] = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_MUTEX_INITIALIZER};
static pthread_barrier_t barrier;

static void nest(int outer) {
    pthread_mutex_lock(&locks[outer]);
    pthread_mutex_lock(&locks[!outer]); // HERE
    pthread_mutex_unlock(&locks[!outer]);
    pthread_mutex_unlock(&locks[outer]);
}

static void *work(void *second) {
    for (int phase = 0; phase < 2; phase++) {
        if (second)
            usleep(100000);
        nest(phase && second);
        pthread_barrier_wait(&barrier);
    }
    return NULL;
}

int main(void) {
    pthread_barrier_init(&barrier, NULL, 2);
    pthread_t thread;
    pthread_create(&thread, NULL, work, NULL);
    work(locks);
    pthread_join(thread, NULL);
    return 0;
}
