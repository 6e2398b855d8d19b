// expect: use-after-free
// A large block that no thread has touched yet is read after it is freed.
#include <malloc.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

static void *release(void *block) {
    free(block); // HERE
    return NULL;
}

int main(void) {
    mallopt(M_TRIM_THRESHOLD, 1 << 30);
    int *block = calloc(25000, sizeof *block);
    pthread_t thread;
    pthread_create(&thread, NULL, release, block);
    pthread_join(thread, NULL);
    printf("%d\n", block[5000]); // HERE
    return 0;
}
