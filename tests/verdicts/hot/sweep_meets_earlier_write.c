// expect: data-race
// A sweep runs over the one element that another thread has written, long after it became a run.
#include "turns.h"

enum { COUNT = 200000 };
long cells[COUNT];

static void *work(void *arg) {
    cells[COUNT - 1000] = 1; // HERE
    begin_turn(1);
    return arg;
}

int main(void) {
    pthread_t thread = start(work);
    await_turn(1);
    long sum = 0;
    for (int i = 0; i < COUNT; i++)
        sum += cells[i]; // HERE
    pthread_join(thread, NULL);
    return sum != 1;
}
