// expect: clean
// The loader's lock keeps the callbacks of `dl_iterate_phdr` apart.
#define _GNU_SOURCE
#include <link.h>
#include <pthread.h>

int visits;

static int visit(struct dl_phdr_info *info, size_t size, void *data) {
    visits++;
    return 0;
}

static void *work(void *arg) {
    dl_iterate_phdr(visit, NULL);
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
