// expect: clean
// A sweep comes before the release that follows it, though that would need no Rust.
#include "turns.h"
#include <stdatomic.h>

enum { ROUNDS = 200, COUNT = 1000 };
volatile long cells[ROUNDS][COUNT];
atomic_int filled;

static void *work(void *arg) {
    for (int round = 0; round < ROUNDS; round++) {
        for (int i = 0; i < COUNT; i++)
            cells[round][i] = 1;
        atomic_fetch_add(&filled, 1);
    }
    begin_turn(1);
    return arg;
}

int main(void) {
    pthread_t thread = start(work);
    await_turn(1);
    long last = cells[atomic_load(&filled) - 1][COUNT - 1];
    pthread_join(thread, NULL);
    return last != 1;
}
