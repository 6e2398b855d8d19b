// expect: data-race
// A backward `rep stosl` touches an element that another thread writes.
#include <pthread.h>

int cells[32];

static void *work(void *arg) {
    int *at = &cells[9];
    long count = 5;
    asm volatile("std; rep stosl; cld" : "+D"(at), "+c"(count) : "a"(7) : "memory"); // HERE
    return NULL;
}

int main(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, work, NULL);
    cells[5] = 1; // HERE
    pthread_join(thread, NULL);
    return 0;
}
