// expect: clean
// Whoever drops the last reference frees the mutex that guards the count.
#include <pthread.h>
#include <stdlib.h>

static struct shared {
    pthread_mutex_t lock;
    int users;
} *shared;

static void let_go(void) {
    pthread_mutex_lock(&shared->lock);
    int is_last = --shared->users == 0;
    pthread_mutex_unlock(&shared->lock);
    if (is_last)
        free(shared);
}

static void *work(void *arg) {
    let_go();
    return NULL;
}

int main(void) {
    shared = calloc(1, sizeof *shared);
    shared->users = 2;
    pthread_t thread;
    pthread_create(&thread, NULL, work, NULL);
    let_go();
    pthread_join(thread, NULL);
    return 0;
}
