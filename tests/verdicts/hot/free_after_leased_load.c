// expect: data-race
// also: use-after-free
// An atomic load that emitted code made still races with the freeing of its block.
#include "turns.h"
#include <stdatomic.h>
#include <stdlib.h>

atomic_int *flag, phase;

static void *work(void *arg) {
    atomic_int *own = flag;
    for (int i = 0; i < 1000; i++) {
        if (i == 999)
            atomic_store(&phase, 1);
        if (atomic_load(own)) // HERE
            abort();
    }
    begin_turn(1);
    return arg;
}

int main(void) {
    flag = calloc(1, sizeof *flag);
    pthread_t thread = start(work);
    await_turn(1);
    if (atomic_load(&phase))
        free(flag); // HERE
    pthread_join(thread, NULL);
    return 0;
}
