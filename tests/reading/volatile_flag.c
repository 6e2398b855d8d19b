// says: `stopping` is volatile, which neither makes it atomic
#include <pthread.h>
#include <sched.h>

static volatile int stopping;

static void *work(void *unused) {
    while (!stopping) sched_yield();
    return unused;
}

int main(void) {
    pthread_t worker;
    pthread_create(&worker, NULL, work, NULL);
    stopping = 1;
    pthread_join(worker, NULL);
}
