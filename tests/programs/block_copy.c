// One copy of a structure races with three stores of one worker, and with one store of another.
#include <pthread.h>
#include <string.h>

struct { volatile long first, second, third, other, rest[28]; } state, copy;
volatile size_t size = sizeof state;

static void *fill(void *arg) {
    state.first = 1;
    state.second = 2;
    state.third = 3;
    return NULL;
}

static void *meddle(void *arg) {
    state.other = 4;
    return NULL;
}

int main(void) {
    pthread_t threads[2];
    pthread_create(&threads[0], NULL, fill, NULL);
    pthread_create(&threads[1], NULL, meddle, NULL);
    memcpy(&copy, &state, size);
    pthread_join(threads[0], NULL);
    pthread_join(threads[1], NULL);
    return 0;
}
