// expect: misuse
// A thread is cancelled after it has been joined.
#include <pthread.h>

static void *work(void *arg) {
    return NULL;
}

int main(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, work, NULL);
    pthread_join(thread, NULL);
    pthread_cancel(thread); // HERE
    return 0;
}
