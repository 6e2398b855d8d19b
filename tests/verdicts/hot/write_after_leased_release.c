// expect: data-race
// The last of many releases starts a new epoch as the first did.
#include "turns.h"
#include <stdatomic.h>

volatile long latest;
atomic_int count;

static void *work(void *arg) {
    for (int i = 0; i < 10000; i++) {
        atomic_fetch_add(&count, 1);
        latest = i; // HERE
    }
    begin_turn(1);
    return arg;
}

int main(void) {
    pthread_t thread = start(work);
    await_turn(1);
    long seen = atomic_load(&count) ? latest : 0; // HERE
    pthread_join(thread, NULL);
    return seen != 9999;
}
