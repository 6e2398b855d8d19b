// expect: misuse
// A barrier is made for no threads.
#include <pthread.h>

static pthread_barrier_t barrier;

int main(void) {
    pthread_barrier_init(&barrier, NULL, 0); // HERE
    return 0;
}
