// expect: deadlock
// The mutex's holder does not exist in the child.
#include <pthread.h>
#include <semaphore.h>
#include <sys/wait.h>
#include <unistd.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static sem_t locked;

static void *work(void *arg) {
    pthread_mutex_lock(&lock); // HERE
    sem_post(&locked);
    pause();
    return NULL;
}

int main(void) {
    sem_init(&locked, 0, 0);
    pthread_t thread;
    pthread_create(&thread, NULL, work, NULL);
    sem_wait(&locked);
    if (fork() == 0)
        pthread_mutex_lock(&lock); // HERE
    wait(NULL);
    return 0;
}
