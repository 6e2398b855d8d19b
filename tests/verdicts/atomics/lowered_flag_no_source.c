// expect: data-race
// flags: -O2 -fdebug-prefix-map=/=/gone/
// Stores of different values to one byte race, with or without debug information.
#include <pthread.h>
#include <unistd.h>

volatile char state;

static void *other(void *arg) {
    state = 1; // HERE
    return NULL;
}

int main(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, other, NULL);
    usleep(20000);
    state = 0; // HERE
    return pthread_join(thread, NULL);
}
