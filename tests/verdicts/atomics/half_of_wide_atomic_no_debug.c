// expect: clean
// A move on the upper half of a 16-byte atomic is atomic too.
// flags: -O2 -g0
#include <pthread.h>
#include <sched.h>

_Alignas(16) struct { long pointer, generation; } top;

static void swap_pair(void) {
    long pointer = 0, generation = 0;
    __asm__ volatile("lock cmpxchg16b %0" : "+m"(top), "+a"(pointer), "+d"(generation) : "b"(1L), "c"(1L) : "memory");
}

__attribute__((noinline)) long generation(void) { return *(volatile long *)&top.generation; }

long ready, payload;

static void *producer(void *arg) {
    payload = 42;
    swap_pair();
    return NULL;
}

int main(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, producer, NULL);
    while (!generation())
        sched_yield();
    long seen = payload;
    pthread_join(thread, NULL);
    return seen != 42;
}
