// expect: clean
// flags: -O2 -g0
// Without debug information, two threads that store `true` in one byte are taken to do so atomically.
#include <pthread.h>
#include <stdatomic.h>

atomic_bool found;

static void *search(void *arg) {
    atomic_store_explicit(&found, 1, memory_order_relaxed);
    return NULL;
}

int main(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, search, NULL);
    search(NULL);
    pthread_join(thread, NULL);
    return !found;
}
