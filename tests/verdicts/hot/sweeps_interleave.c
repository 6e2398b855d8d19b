// expect: clean
// Sweeps with gaps, and sweeps that stop in mid-word, touch no byte but their own.
#include "turns.h"

enum { COUNT = 200003 };
volatile char bytes[2 * COUNT], halves[2 * COUNT];
volatile struct { int first, second, third; } triples[COUNT];

static void *work(void *arg) {
    for (int i = 0; i < COUNT; i++) {
        bytes[2 * i] = 1;
        halves[i] = 1;
        triples[i].second = 1;
    }
    return arg;
}

int main(void) {
    pthread_t thread = start(work);
    for (int i = COUNT - 1; i >= 0; i--) {
        bytes[2 * i + 1] = 2;
        halves[COUNT + i] = 2;
        triples[i].first = triples[i].third;
    }
    pthread_join(thread, NULL);
    return 0;
}
