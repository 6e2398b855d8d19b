// Threads 2 and 3 race on apples, and threads 4 and 5 on pears.
#define _GNU_SOURCE
#include <pthread.h>

int apples, pears;

static void *pick_apples(void *name) {
    pthread_setname_np(pthread_self(), name);
    apples++;
    return NULL;
}

static void *pick_pears(void *name) {
    pthread_setname_np(pthread_self(), name);
    pears++;
    return NULL;
}

int main(void) {
    char *names[] = {"north-1", "north-2", "south-1", "south-2"};
    pthread_t threads[4];
    for (int i = 0; i < 4; i++)
        pthread_create(&threads[i], NULL, i < 2 ? pick_apples : pick_pears, names[i]);
    for (int i = 0; i < 4; i++)
        pthread_join(threads[i], NULL);
    return 0;
}
