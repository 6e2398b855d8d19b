// expect: data-race
// An atomic operation on a whole word is remembered after later ones on its low half.
#include "../hot/turns.h"
#include <stdint.h>

union { uint64_t whole; uint32_t halves[2]; } word;

static void *work(void *arg) {
    __atomic_fetch_add(&word.whole, 1, __ATOMIC_SEQ_CST); // HERE
    for (int i = 0; i < 10; i++)
        __atomic_fetch_add(&word.halves[0], 1, __ATOMIC_SEQ_CST);
    begin_turn(1);
    return arg;
}

int main(void) {
    pthread_t thread = start(work);
    await_turn(1);
    word.halves[1] = 7; // HERE
    pthread_join(thread, NULL);
    return 0;
}
