// expect: clean
// Any number of threads may read the environment, between changes to it.
#include <pthread.h>
#include <stdlib.h>

static void *look_up(void *name) {
    return (void *)(long)*getenv(name);
}

int main(void) {
    for (int round = 0; round < 2; round++) {
        setenv("COLOUR", round ? "green" : "red", 1);
        pthread_t threads[2];
        for (int i = 0; i < 2; i++)
            pthread_create(&threads[i], NULL, look_up, "COLOUR");
        for (int i = 0; i < 2; i++)
            pthread_join(threads[i], NULL);
    }
    return 0;
}
