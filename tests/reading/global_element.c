// says: data race on `stats.by_port[2].bytes`
// says: the same structure has a lock, `stats.lock`, which neither thread holds
#include <pthread.h>

struct { pthread_mutex_t lock; struct { long packets, bytes; } by_port[4]; } stats;

static void *receive(void *port) {
    stats.by_port[(long)port].bytes += 1500;
    return NULL;
}

int main(void) {
    pthread_t threads[2];
    for (int i = 0; i < 2; i++) pthread_create(&threads[i], NULL, receive, (void *)2);
    for (int i = 0; i < 2; i++) pthread_join(threads[i], NULL);
}
