// expect: clean
// A stream's lock keeps its callbacks apart.
#define _GNU_SOURCE
#include <pthread.h>
#include <stdio.h>

size_t total;

static ssize_t count(void *cookie, const char *text, size_t size) {
    total += size;
    return size;
}

static void *work(void *stream) {
    for (int i = 0; i < 100; i++) {
        fprintf(stream, "%04d\n", i);
        fflush(stream);
    }
    return NULL;
}

int main(void) {
    cookie_io_functions_t functions = {.write = count};
    FILE *stream = fopencookie(NULL, "w", functions);
    pthread_t threads[2];
    for (int i = 0; i < 2; i++)
        pthread_create(&threads[i], NULL, work, stream);
    for (int i = 0; i < 2; i++)
        pthread_join(threads[i], NULL);
    return total != 1000;
}
