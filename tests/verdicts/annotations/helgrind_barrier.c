// expect: clean
// An annotated barrier separates rounds of writes and reads.
#include <pthread.h>
#include <sched.h>
#include <valgrind/helgrind.h>

static volatile int arrivals[2];
static int barrier;
volatile int slots[2];

static void meet(int self) {
    VALGRIND_HG_BARRIER_WAIT_PRE(&barrier);
    arrivals[self]++;
    while (arrivals[!self] < arrivals[self])
        sched_yield();
}

static void *work(void *second) {
    int self = second != NULL;
    for (int round = 0; round < 20; round++) {
        slots[self] = round;
        meet(self);
        (void)slots[!self];
        meet(self);
    }
    return NULL;
}

int main(void) {
    VALGRIND_HG_DISABLE_CHECKING(arrivals, sizeof arrivals);
    VALGRIND_HG_BARRIER_INIT_PRE(&barrier, 3, 1);
    VALGRIND_HG_BARRIER_RESIZE_PRE(&barrier, 2);
    pthread_t thread;
    pthread_create(&thread, NULL, work, NULL);
    work(&barrier);
    pthread_join(thread, NULL);
    VALGRIND_HG_BARRIER_DESTROY_PRE(&barrier);
    return 0;
}
