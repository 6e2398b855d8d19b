// Six threads race on one line, which they reach through two callers.
#define _GNU_SOURCE
#include <pthread.h>
#include <stdio.h>

int total;

static void add(void) { total++; }

static void *early(void *name) {
    pthread_setname_np(pthread_self(), name);
    add();
    return NULL;
}

static void *late(void *name) {
    pthread_setname_np(pthread_self(), name);
    add();
    return NULL;
}

int main(void) {
    char *names[] = {"w2", "w3", "w4", "w5", "w6", "w7"};
    pthread_t threads[6];
    for (int i = 0; i < 6; i++)
        pthread_create(&threads[i], NULL, i < 5 ? early : late, names[i]);
    for (int i = 0; i < 6; i++)
        pthread_join(threads[i], NULL);
    puts("finished");
    return 0;
}
