// expect: clean
// A word is used whole, and then only its low half is atomic, which goes on passing order.
#include "../hot/turns.h"
#include <stdint.h>

union { uint64_t whole; uint32_t halves[2]; } word;
int widened, message;

static void *work(void *arg) {
    __atomic_fetch_add(&word.whole, 1, __ATOMIC_SEQ_CST);
    __atomic_store_n(&widened, 1, __ATOMIC_SEQ_CST);
    message = 1;
    for (int i = 0; i < 10; i++)
        __atomic_fetch_add(&word.halves[0], 1, __ATOMIC_SEQ_CST);
    begin_turn(1);
    return arg;
}

int main(void) {
    pthread_t thread = start(work);
    await_turn(1);
    if (__atomic_load_n(&widened, __ATOMIC_SEQ_CST))
        word.halves[1] = 7;
    int seen = __atomic_load_n(&word.halves[0], __ATOMIC_SEQ_CST) ? message : 0;
    pthread_join(thread, NULL);
    return seen != 1;
}
