// expect: data-race
// Debug information shows that this read of half a 16-byte atomic is an ordinary one.
#include <pthread.h>
#include <sched.h>

_Alignas(16) struct { long pointer, generation; } top;

static void swap_pair(void) {
    long pointer = 0, generation = 0;
    __asm__ volatile("lock cmpxchg16b %0" : "+m"(top), "+a"(pointer), "+d"(generation) : "b"(1L), "c"(1L) : "memory");
}

long ready, payload;

static void *producer(void *arg) {
    swap_pair();
    return NULL;
}

int main(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, producer, NULL);
    ready = top.generation; // HERE
    pthread_join(thread, NULL);
    return 0;
}
