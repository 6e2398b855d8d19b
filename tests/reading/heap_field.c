// says: data race on `cache->entries[3].hits`
// says: into a heap block of 176 bytes, allocated by thread 1
// says: elsewhere this is guarded by `cache->lock`
#include <pthread.h>
#include <stdlib.h>

struct entry { long key; int hits; };
struct cache { long size; pthread_mutex_t lock; struct entry entries[8]; };

__attribute__((noinline)) void hit(struct cache *cache, int slot) {
    pthread_mutex_lock(&cache->lock);
    cache->entries[slot].hits++;
    pthread_mutex_unlock(&cache->lock);
}

__attribute__((noinline)) void reset(struct cache *cache, int slot) {
    cache->entries[slot].hits = 0;
}

static void *serve(void *cache) {
    hit(cache, 3);
    return NULL;
}

int main(void) {
    struct cache *cache = calloc(1, sizeof *cache);
    pthread_t server;
    pthread_create(&server, NULL, serve, cache);
    reset(cache, 3);
    pthread_join(server, NULL);
    free(cache);
}
