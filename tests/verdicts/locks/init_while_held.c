// expect: misuse
// A mutex is initialised again under its holder.
#include <pthread.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

int main(void) {
    pthread_mutex_lock(&lock); // HERE
    pthread_mutex_init(&lock, NULL); // HERE
    return 0;
}
