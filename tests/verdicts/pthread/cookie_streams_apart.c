// expect: data-race
// Each stream has a lock of its own, so nothing guards what their callbacks share.
#define _GNU_SOURCE
#include <pthread.h>
#include <stdio.h>

size_t total;

static ssize_t count(void *cookie, const char *text, size_t size) {
    total += size; // HERE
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
    static char names[2];
    FILE *streams[] = {fopencookie(&names[0], "w", functions), fopencookie(&names[1], "w", functions)};
    pthread_t threads[2];
    for (int i = 0; i < 2; i++)
        pthread_create(&threads[i], NULL, work, streams[i]);
    for (int i = 0; i < 2; i++)
        pthread_join(threads[i], NULL);
    return 0;
}
