// says: data race on `table->buckets[5]->next->uses`
// says: holds `table->reading`
// says: holds `table->writing`
// says: guard both accesses with the same lock
#include <pthread.h>
#include <stdlib.h>

struct node { struct node *next; long uses; };
struct table { pthread_mutex_t reading, writing; struct node **buckets; } *table;

static void *look_up(void *unused) {
    pthread_mutex_lock(&table->reading);
    table->buckets[5]->next->uses++;
    pthread_mutex_unlock(&table->reading);
    return unused;
}

static void *update(void *unused) {
    pthread_mutex_lock(&table->writing);
    table->buckets[5]->next->uses = 0;
    pthread_mutex_unlock(&table->writing);
    return unused;
}

int main(void) {
    table = calloc(1, sizeof *table);
    table->buckets = calloc(16, sizeof *table->buckets);
    table->buckets[5] = calloc(1, sizeof(struct node));
    table->buckets[5]->next = calloc(1, sizeof(struct node));
    pthread_t reader, writer;
    pthread_create(&reader, NULL, look_up, NULL);
    pthread_create(&writer, NULL, update, NULL);
    pthread_join(reader, NULL);
    pthread_join(writer, NULL);
}
