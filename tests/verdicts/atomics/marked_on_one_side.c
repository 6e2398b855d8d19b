// expect: data-race
// A marked load does not excuse the plain store that it waits for.
#include <pthread.h>
#include <sched.h>

#define ONCE(x) (*(volatile __typeof__(x) *)&(x))
#define READ_ONCE(x) ONCE(x)
#define WRITE_ONCE(x, value) (ONCE(x) = (value))
#define BARRIER() __asm__ volatile("" ::: "memory")

long ready, payload;

static void *producer(void *arg) {
    ready = 1; // HERE
    return NULL;
}

int main(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, producer, NULL);
    while (!READ_ONCE(ready)) // HERE
        sched_yield();
    pthread_join(thread, NULL);
    return 0;
}
