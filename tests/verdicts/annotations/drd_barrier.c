// expect: clean
// DRD's header passes the arguments of its barrier macros, though DRD ignores them.
#include <pthread.h>
#include <sched.h>
#include <valgrind/drd.h>

static volatile int arrivals[2];
static int barrier;
volatile int slots[2];

static void meet(int self) {
    ANNOTATE_BARRIER_WAIT_BEFORE(&barrier);
    arrivals[self]++;
    while (arrivals[!self] < arrivals[self])
        sched_yield();
    ANNOTATE_BARRIER_WAIT_AFTER(&barrier);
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
    DRD_IGNORE_VAR(arrivals);
    ANNOTATE_BARRIER_INIT(&barrier, 2, 0);
    pthread_t thread;
    pthread_create(&thread, NULL, work, NULL);
    work(&barrier);
    pthread_join(thread, NULL);
    ANNOTATE_BARRIER_DESTROY(&barrier);
    return 0;
}
