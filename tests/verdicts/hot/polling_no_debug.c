// expect: clean
// flags: -g0
// A plain move that has long polled an atomic location in emitted code acquires the release that ends its wait.
#include "turns.h"

long message;
int state;

static void *work(void *arg) {
    await_turn(1);
    message = 1;
    __atomic_fetch_add(&state, 1, __ATOMIC_RELEASE);
    return arg;
}

int main(void) {
    pthread_t thread = start(work);
    __atomic_fetch_add(&state, 1, __ATOMIC_RELAXED);
    for (long i = 0; __atomic_load_n(&state, __ATOMIC_ACQUIRE) < 2; i++) {
        if (i == 100000)
            begin_turn(1);
    }
    // Adding to it is no hand-off, which a guess could excuse.
    asm volatile("incq %0" : "+m"(message));
    pthread_join(thread, NULL);
    return message != 2;
}
