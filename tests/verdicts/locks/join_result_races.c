// expect: data-race
// A join stores its result in a variable that another thread reads.
#include <pthread.h>
#include <unistd.h>

static void *result;

static void *nothing(void *arg) { return arg; }

static void *work(void *arg) {
    pthread_t other;
    pthread_create(&other, NULL, nothing, NULL);
    pthread_join(other, &result); // HERE
    return NULL;
}

int main(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, work, NULL);
    usleep(100000);
    if (result) // HERE
        return 1;
    pthread_join(thread, NULL);
    return 0;
}
