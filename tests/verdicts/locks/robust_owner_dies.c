// expect: clean
// The owner of a robust mutex may exit, whoever made its attributes, and the next owner sees its work.
#include <errno.h>
#include <pthread.h>
#include <unistd.h>

static pthread_mutexattr_t attributes;
static pthread_mutex_t lock;
static int state;

static void *make_attributes(void *arg) {
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
    return NULL;
}

static void *die(void *arg) {
    pthread_mutex_lock(&lock);
    state++;
    return NULL;
}

int main(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, make_attributes, NULL);
    pthread_join(thread, NULL);
    pthread_mutex_init(&lock, &attributes);
    pthread_create(&thread, NULL, die, NULL);
    int status;
    while ((status = pthread_mutex_lock(&lock)) != EOWNERDEAD) {
        pthread_mutex_unlock(&lock);
        usleep(1000);
    }
    state++;
    pthread_mutex_consistent(&lock);
    pthread_mutex_unlock(&lock);
    pthread_join(thread, NULL);
    return pthread_mutex_destroy(&lock) || state != 2;
}
