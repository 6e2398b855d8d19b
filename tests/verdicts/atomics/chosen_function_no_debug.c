// expect: clean
// flags: -O2 -g0
// A function is chosen on first use, and kept in an atomic pointer that is called without a test.
#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

static int choose(void);
int (*_Atomic chosen)(void) = choose;

static int answer(void) { return 42; }

static int choose(void) {
    atomic_store_explicit(&chosen, answer, memory_order_relaxed);
    return answer();
}

static void *work(void *arg) { return atomic_load_explicit(&chosen, memory_order_relaxed)() == 42 ? NULL : arg; }

int main(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, work, &thread);
    usleep(20000);
    void *wrong = work(&thread);
    pthread_join(thread, NULL);
    return wrong != NULL;
}
