// says: the memory is `totals.sum`, a local of `add_up` in thread 1
#include <pthread.h>

struct totals { long count, sum; };

static void *add(void *argument) {
    struct totals *shared = argument;
    shared->sum += 7;
    return NULL;
}

__attribute__((noinline)) long add_up(void) {
    struct totals totals = {0};
    pthread_t threads[2];
    for (int i = 0; i < 2; i++) pthread_create(&threads[i], NULL, add, &totals);
    for (int i = 0; i < 2; i++) pthread_join(threads[i], NULL);
    return totals.sum;
}

int main(void) { return add_up() == 0; }
