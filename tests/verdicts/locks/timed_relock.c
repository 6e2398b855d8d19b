// expect: misuse
// The owner asks for its mutex again, with a time-out.
#define _GNU_SOURCE
#include <pthread.h>
#include <time.h>

static pthread_mutex_t lock = PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP;

int main(void) {
    pthread_mutex_lock(&lock);
    pthread_mutex_timedlock(&lock, &(struct timespec){time(NULL) + 1}); // HERE
    pthread_mutex_unlock(&lock);
    return 0;
}
