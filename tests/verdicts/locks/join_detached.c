// expect: misuse
// A detached thread is joined.
#include <pthread.h>
#include <unistd.h>

static void *work(void *arg) {
    usleep(10000000);
    return NULL;
}

int main(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, work, NULL);
    pthread_detach(thread);
    pthread_join(thread, NULL); // HERE
    return 0;
}
