// expect: clean
// glibc has every thread follow a change of group, from a handler that works on the caller's stack.
#include <pthread.h>
#include <unistd.h>

static pthread_barrier_t barrier;

static void *change_group(void *arg) {
    pthread_barrier_wait(&barrier);
    long status = setgid(getgid());
    pthread_barrier_wait(&barrier);
    return (void *)status;
}

int main(void) {
    pthread_t thread;
    pthread_barrier_init(&barrier, NULL, 2);
    pthread_create(&thread, NULL, change_group, NULL);
    change_group(NULL);
    pthread_join(thread, NULL);
    return 0;
}
