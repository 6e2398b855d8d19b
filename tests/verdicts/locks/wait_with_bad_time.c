// expect: misuse
// The nanoseconds were not carried over, so the wait fails at once.
#include <pthread.h>
#include <time.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;

int main(void) {
    pthread_mutex_lock(&lock);
    pthread_cond_timedwait(&changed, &lock, &(struct timespec){time(NULL), 1500000000}); // HERE
    pthread_mutex_unlock(&lock);
    return 0;
}
