// expect: data-race
// cc: musl-gcc
// flags: -static
// A buffer of the program's is not the library's, whoever fills it.
#include <pthread.h>
#include <stdio.h>

static char buf[64];
char *line = buf;

static void *work(void *arg) {
    for (int i = 0; i < 200; i++)
        sprintf(line, "line %d\n", i); // HERE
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
