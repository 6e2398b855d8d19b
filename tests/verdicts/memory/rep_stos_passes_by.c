// expect: clean
// A backward `rep stosl` passes by an element that another thread writes.
#include <pthread.h>

int cells[32];

static void *work(void *arg) {
    int *at = &cells[9];
    long count = 5;
    asm volatile("std; rep stosl; cld" : "+D"(at), "+c"(count) : "a"(7) : "memory");
    return NULL;
}

int main(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, work, NULL);
    cells[4] = 1;
    pthread_join(thread, NULL);
    return 0;
}
