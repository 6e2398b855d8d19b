// expect: clean
// cc: musl-gcc
// flags: -static
// The buffer of `stdout` is the library's own, though no code of the library's names it.
#include <pthread.h>
#include <stdio.h>

static void *work(void *arg) {
    for (int i = 0; i < 200; i++)
        printf("line %d\n", i);
    return NULL;
}

int main(void) {
    pthread_t threads[2];
    for (int i = 0; i < 2; i++)
        pthread_create(&threads[i], NULL, work, NULL);
    for (int i = 0; i < 2; i++)
        pthread_join(threads[i], NULL);
    return 0;
}
