// expect: data-race
// A `repne scasl` that stops early touches an element that another thread writes.
#include <pthread.h>

int cells[32];

static void *work(void *arg) {
    int *at = cells;
    long count = -1;
    cells[6] = 7;
    asm volatile("repne scasl" : "+D"(at), "+c"(count) : "a"(7) : "memory"); // HERE
    return NULL;
}

int main(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, work, NULL);
    cells[5] = 1; // HERE
    pthread_join(thread, NULL);
    return 0;
}
