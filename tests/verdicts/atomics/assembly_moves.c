// expect: clean
// Atomic loads and stores in assembly, as Concurrency Kit has them. No branch follows the load.
#include <pthread.h>
#include <sched.h>

#define DEFINE_LOAD(name, move)                                           \
    static inline long name(long *from) {                                 \
        long value;                                                       \
        __asm__ volatile(move " %1, %0" : "=r"(value) : "m"(*from) : "memory"); \
        return value;                                                     \
    }
DEFINE_LOAD(load, "movq")

static inline void store(long *to, long value) {
    __asm__ volatile("movq %1, %0" : "=m"(*to) : "r"(value) : "memory");
}

__attribute__((noinline)) long peek(long *from) { return load(from); }

long ready, payload;

static void *producer(void *arg) {
    payload = 42;
    store(&ready, 1);
    return NULL;
}

int main(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, producer, NULL);
    while (!peek(&ready))
        sched_yield();
    long seen = payload;
    pthread_join(thread, NULL);
    return seen != 42;
}
