// says: writing a bit-field rewrites its neighbours
// says: holds `table` only for reading; lock it for writing
// never: guard them all with one lock
#include <pthread.h>

pthread_rwlock_t table = PTHREAD_RWLOCK_INITIALIZER;
struct { unsigned dirty : 1, pinned : 1; } page;

static void *pin(void *unused) {
    pthread_rwlock_rdlock(&table);
    page.pinned = 1;
    pthread_rwlock_unlock(&table);
    return unused;
}

int main(void) {
    pthread_t threads[2];
    for (int i = 0; i < 2; i++) pthread_create(&threads[i], 0, pin, 0);
    for (int i = 0; i < 2; i++) pthread_join(threads[i], 0);
}
