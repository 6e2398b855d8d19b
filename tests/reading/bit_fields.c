// says: data race on `page.{dirty, pinned}`
// says: writing a bit-field rewrites its neighbours
#include <pthread.h>

struct { long number; unsigned dirty : 1, pinned : 1; } page;

static void *pin(void *unused) {
    page.pinned = 1;
    return unused;
}

int main(void) {
    pthread_t pinner;
    pthread_create(&pinner, NULL, pin, NULL);
    page.dirty = 1;
    pthread_join(pinner, NULL);
}
