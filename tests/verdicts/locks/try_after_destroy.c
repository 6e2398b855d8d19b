// expect: misuse
// A destroyed mutex is tried.
#include <pthread.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

int main(void) {
    pthread_mutex_destroy(&lock);
    pthread_mutex_trylock(&lock); // HERE
    return 0;
}
