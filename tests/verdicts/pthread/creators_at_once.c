// expect: clean
// Threads that create threads at the same time link each other's half-made descriptors into glibc's lists.
#include <pthread.h>

enum { CREATORS = 4, CHILDREN = 25 };

static void *child(void *arg) {
    return arg;
}

static void *creator(void *arg) {
    pthread_t children[CHILDREN];
    for (int i = 0; i < CHILDREN; i++)
        pthread_create(&children[i], NULL, child, NULL);
    for (int i = 0; i < CHILDREN; i++)
        pthread_join(children[i], NULL);
    return NULL;
}

int main(void) {
    pthread_t creators[CREATORS];
    for (int i = 0; i < CREATORS; i++)
        pthread_create(&creators[i], NULL, creator, NULL);
    for (int i = 0; i < CREATORS; i++)
        pthread_join(creators[i], NULL);
    return 0;
}
