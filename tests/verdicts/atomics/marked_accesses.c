// expect: clean
// A macro that casts to `volatile` marks one access as atomic, as in liburcu and the kernel.
#include <pthread.h>
#include <sched.h>

#define ONCE(x) (*(volatile __typeof__(x) *)&(x))
#define READ_ONCE(x) ONCE(x)
#define WRITE_ONCE(x, value) (ONCE(x) = (value))
#define BARRIER() __asm__ volatile("" ::: "memory")

long ready, payload;

static void *producer(void *arg) {
    payload = 42;
    BARRIER();
    WRITE_ONCE(ready, 1);
    return NULL;
}

int main(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, producer, NULL);
    while (!READ_ONCE(ready))
        sched_yield();
    BARRIER();
    long seen = payload;
    pthread_join(thread, NULL);
    return seen != 42;
}
