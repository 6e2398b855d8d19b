// expect: clean
// The second order begins after a wait that the first ends.
#include <pthread.h>

static pthread_mutex_t locks[2] = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_MUTEX_INITIALIZER};
static pthread_mutex_t monitor = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static int done;

static void nest(int outer) {
    pthread_mutex_lock(&locks[outer]);
    pthread_mutex_lock(&locks[!outer]);
    pthread_mutex_unlock(&locks[!outer]);
    pthread_mutex_unlock(&locks[outer]);
}

static void *work(void *arg) {
    nest(0);
    pthread_mutex_lock(&monitor);
    done = 1;
    pthread_cond_signal(&changed);
    pthread_mutex_unlock(&monitor);
    return NULL;
}

int main(void) {
    pthread_mutex_lock(&monitor);
    pthread_t thread;
    pthread_create(&thread, NULL, work, NULL);
    while (!done)
        pthread_cond_wait(&changed, &monitor);
    pthread_mutex_unlock(&monitor);
    nest(1);
    pthread_join(thread, NULL);
    return 0;
}
