// expect: data-race
// flags: -O2 -fdebug-prefix-map=/=/gone/
// A pointer that is copied, and neither tested nor called, is no hand-off.
#include <pthread.h>
#include <unistd.h>

void *(*volatile chosen)(void *), *(*volatile copy)(void *);

static void *other(void *arg) {
    chosen = other; // HERE
    return NULL;
}

int main(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, other, NULL);
    usleep(20000);
    copy = chosen; // HERE
    return pthread_join(thread, NULL);
}
