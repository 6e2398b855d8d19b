// expect: data-race
// The line that getline allocates is the program's, even when only the library touches it.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

static void *print(void *line) {
    fputs(line, stdout); // HERE
    return NULL;
}

int main(void) {
    char text[] = "one\ntwo\n", *line = NULL;
    size_t size = 0;
    FILE *stream = fmemopen(text, sizeof text - 1, "r");
    if (getline(&line, &size, stream) < 0)
        return 1;
    pthread_t thread;
    pthread_create(&thread, NULL, print, line);
    long length = getline(&line, &size, stream); // HERE
    pthread_join(thread, NULL);
    return length < 0;
}
