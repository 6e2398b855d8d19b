// expect: clean
// Threads that create threads link their new descriptors to each other, before those threads have started.
#include <pthread.h>

enum { PARENTS = 4, CHILDREN = 60 };

static void *child(void *arg) { return arg; }

static void *parent(void *arg) {
    pthread_t threads[CHILDREN];
    for (int i = 0; i < CHILDREN; i++)
        pthread_create(&threads[i], NULL, child, NULL);
    for (int i = 0; i < CHILDREN; i++)
        pthread_join(threads[i], NULL);
    return NULL;
}

int main(void) {
    pthread_t threads[PARENTS];
    for (int i = 0; i < PARENTS; i++)
        pthread_create(&threads[i], NULL, parent, NULL);
    for (int i = 0; i < PARENTS; i++)
        pthread_join(threads[i], NULL);
    return 0;
}
