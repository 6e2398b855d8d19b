// expect: misuse
// A thread is detached twice.
#include <pthread.h>
#include <unistd.h>

static void *work(void *arg) {
    pause();
    return NULL;
}

int main(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, work, NULL);
    pthread_detach(thread);
    pthread_detach(thread); // HERE
    return 0;
}
