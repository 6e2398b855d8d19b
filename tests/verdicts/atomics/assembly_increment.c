// expect: data-race
// Assembly that updates memory without `lock` is no atomic operation.
#include <pthread.h>
#include <sched.h>

static inline void increment(long *counter) {
    long value;
    __asm__ volatile("movq %1, %0; incq %0; movq %0, %1" : "=&r"(value), "+m"(*counter)); // HERE
}

long ready, payload;

static void *producer(void *arg) {
    increment(&payload);
    return NULL;
}

int main(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, producer, NULL);
    increment(&payload);
    pthread_join(thread, NULL);
    return 0;
}
