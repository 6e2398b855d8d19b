// expect: clean
// A join stores its result after the thread that it waits for has written there.
#include <pthread.h>

static void *result;

static void *store(void *arg) {
    result = &result;
    return NULL;
}

static void *work(void *arg) {
    pthread_t other;
    pthread_create(&other, NULL, store, NULL);
    pthread_join(other, &result);
    return NULL;
}

int main(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, work, NULL);
    pthread_join(thread, NULL);
    if (result)
        return 1;
    return 0;
}
