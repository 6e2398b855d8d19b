// expect: misuse
// A destroyed mutex is locked.
#include <pthread.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

int main(void) {
    pthread_mutex_destroy(&lock);
    pthread_mutex_lock(&lock); // HERE
    pthread_mutex_unlock(&lock);
    return 0;
}
