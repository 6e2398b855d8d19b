// expect: data-race
// A callback that the program calls for itself is under no lock.
#define _GNU_SOURCE
#include <link.h>
#include <pthread.h>

int visits;

__attribute__((noinline)) int visit(struct dl_phdr_info *info, size_t size, void *data) {
    visits++; // HERE
    return 0;
}

static void *work(void *arg) {
    visit(NULL, 0, NULL);
    return NULL;
}

int main(void) {
    dl_iterate_phdr(visit, NULL);
    pthread_t threads[2];
    for (int i = 0; i < 2; i++)
        pthread_create(&threads[i], NULL, work, NULL);
    for (int i = 0; i < 2; i++)
        pthread_join(threads[i], NULL);
    return 0;
}
