// expect: clean
// What a thread has learnt between two of its releases goes with the second.
#include "turns.h"
#include <stdatomic.h>

long message;
atomic_int sent, count;

static void *send(void *arg) {
    await_turn(1);
    message = 1;
    atomic_store(&sent, 1);
    return arg;
}

static void *relay(void *arg) {
    for (int i = 0, last = 0; !last; i++) {
        if (i == 1000)
            begin_turn(1);
        last = atomic_load(&sent);
        atomic_fetch_add(&count, 1);
    }
    begin_turn(2);
    return arg;
}

int main(void) {
    pthread_t threads[] = {start(send), start(relay)};
    await_turn(2);
    long seen = atomic_load(&count) ? message : 0;
    pthread_join(threads[0], NULL);
    pthread_join(threads[1], NULL);
    return seen != 1;
}
