// expect: data-race
// flags: -O2 -fdebug-prefix-map=/=/gone/
// A value that is tested, changed and stored back is being updated, and is no hand-off.
#include <pthread.h>
#include <unistd.h>

volatile int count;

static inline void add(void) {
    int seen = count;
    if (__builtin_expect(seen < 100, 1))
        count = seen + 1;
}

static void *other(void *arg) {
    add(); // HERE
    return NULL;
}

int main(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, other, NULL);
    usleep(20000);
    add(); // HERE
    return pthread_join(thread, NULL);
}
