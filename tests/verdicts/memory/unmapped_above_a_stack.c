// expect: data-race
// A mapping that starts just above a thread's descriptor is no part of it.
#include "../hot/turns.h"
#include <sys/mman.h>

enum { SIZE = 16 << 20 };

static void *work(void *mapping) {
    *(volatile char *)mapping = 1; // HERE
    begin_turn(1);
    return NULL;
}

int main(void) {
    // It fits in no hole, so the next mapping, which is the stack, comes just below.
    char *mapping = mmap(NULL, SIZE + 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    pthread_t thread;
    pthread_create(&thread, NULL, work, mapping);
    await_turn(1);
    munmap(mapping, SIZE); // HERE
    pthread_join(thread, NULL);
    return 0;
}
