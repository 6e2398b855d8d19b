// expect: clean
// flags: -g0
// With no debug information, a sweep over atomic flags acquires each before the data that it guards is read.
#include "turns.h"

enum { COUNT = 40000, PUBLISHED = 30000 };
long data[COUNT];
int ready[COUNT];

static void *work(void *arg) {
    for (int i = PUBLISHED; i < COUNT; i++) {
        data[i] = 1;
        __atomic_exchange_n(&ready[i], 1, __ATOMIC_RELEASE);
    }
    begin_turn(1);
    return arg;
}

int main(void) {
    pthread_t thread = start(work);
    await_turn(1);
    long sum = 0;
    for (int i = 0; i < COUNT; i++) {
        sum += __atomic_load_n(&ready[i], __ATOMIC_ACQUIRE);
        sum += *(volatile long *)&data[i];
    }
    pthread_join(thread, NULL);
    return sum != 2 * (COUNT - PUBLISHED);
}
