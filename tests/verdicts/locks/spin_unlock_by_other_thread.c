// expect: misuse
// One thread takes a spin lock, and another lets it go.
#include <pthread.h>

static pthread_spinlock_t lock;

static void *work(void *arg) {
    pthread_spin_unlock(&lock); // HERE
    return NULL;
}

int main(void) {
    pthread_spin_init(&lock, 0);
    pthread_spin_lock(&lock); // HERE
    pthread_t thread;
    pthread_create(&thread, NULL, work, NULL);
    pthread_join(thread, NULL);
    return 0;
}
