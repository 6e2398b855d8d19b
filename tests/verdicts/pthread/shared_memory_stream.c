// expect: clean
// A memory stream updates the program's pointer and size under its own lock.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

static void *work(void *stream) {
    for (int i = 0; i < 2000; i++) {
        fprintf(stream, "%04d\n", i);
        fflush(stream);
    }
    return NULL;
}

int main(void) {
    char *text;
    size_t size;
    FILE *stream = open_memstream(&text, &size);
    pthread_t threads[3];
    for (int i = 0; i < 3; i++)
        pthread_create(&threads[i], NULL, work, stream);
    for (int i = 0; i < 3; i++)
        pthread_join(threads[i], NULL);
    fclose(stream);
    free(text);
    return size != 3 * 2000 * 5;
}
