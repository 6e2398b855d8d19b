// expect: clean
// Threads share a stream, whose buffer the first getline allocates.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static void *read_a_line(void *stream) {
    char *line = NULL;
    size_t size = 0;
    long length = getline(&line, &size, stream);
    free(line);
    return (void *)length;
}

int main(void) {
    int ends[2];
    if (pipe(ends) != 0 || write(ends[1], "one\ntwo\nthree\n", 14) != 14)
        return 1;
    FILE *stream = fdopen(ends[0], "r");
    pthread_t threads[3];
    for (int i = 0; i < 3; i++)
        pthread_create(&threads[i], NULL, read_a_line, stream);
    for (int i = 0; i < 3; i++)
        pthread_join(threads[i], NULL);
    return 0;
}
