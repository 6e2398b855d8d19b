// expect: data-race
// A falling sweep of bytes is remembered to its last byte, with the caller that it was made for.
#include "turns.h"

enum { COUNT = 200000 };
char cells[COUNT];

__attribute__((noinline)) static void fill(volatile char *from, int count) {
    while (count-- > 0)
        from[count] = 1;
}

static void *work(void *arg) {
    fill(cells + 1000, COUNT - 1000);
    fill(cells + 3, 997); // HERE
    begin_turn(1);
    return arg;
}

int main(void) {
    pthread_t thread = start(work);
    await_turn(1);
    cells[3] = 2; // HERE
    pthread_join(thread, NULL);
    return 0;
}
