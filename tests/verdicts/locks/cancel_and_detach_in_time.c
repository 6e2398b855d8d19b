// expect: clean
// A thread that has ended may be cancelled until it is joined, and the next may get its id.
#include <pthread.h>
#include <unistd.h>

static void *work(void *arg) {
    return NULL;
}

int main(void) {
    for (int round = 0; round < 4; round++) {
        pthread_t thread;
        pthread_create(&thread, NULL, work, NULL);
        usleep(20000);
        pthread_cancel(thread);
        round % 2 ? pthread_detach(thread) : pthread_join(thread, NULL);
    }
    return 0;
}
