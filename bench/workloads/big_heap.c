// A 1 GiB heap of int, at any scale. Each thread fills a part, and then reads its neighbour's.
//
// bench: stresses = "the size of shadow memory, and the cost of first touching it"
// bench: group = "memory"

#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

enum { THREADS = 4, PART = (1 << 30) / sizeof(int) / THREADS };

static int *heap;
static pthread_barrier_t filled;
static uint64_t sums[THREADS];

static void *worker(void *arg) {
    long id = (long)arg;
    int *own = heap + id * PART;
    for (int i = 0; i < PART; i++)
        own[i] = i ^ (int)id; // RACE
#ifndef PLANTED // Without it, a part is read while it is being filled.
    pthread_barrier_wait(&filled);
#endif
    const int *next = heap + (id + 1) % THREADS * PART;
    uint64_t sum = 0;
    for (int i = 0; i < PART; i++)
        sum += (uint64_t)next[i];
    sums[id] = sum;
    return NULL;
}

int main(void) {
    heap = malloc(sizeof(int) * PART * THREADS);
    if (!heap)
        abort();
    pthread_t threads[THREADS];
    pthread_barrier_init(&filled, NULL, THREADS);
    for (long i = 0; i < THREADS; i++)
        pthread_create(&threads[i], NULL, worker, (void *)i);
    uint64_t checksum = 0;
    for (int i = 0; i < THREADS; i++) {
        pthread_join(threads[i], NULL);
        checksum = checksum * 31 + sums[i];
    }
    printf("%016" PRIx64 "\n", checksum);
    free(heap);
    return 0;
}
