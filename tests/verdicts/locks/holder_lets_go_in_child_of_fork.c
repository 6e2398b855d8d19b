// expect: clean
// The child unlocks what the parent's thread held, and only then locks it.
#include <pthread.h>
#include <semaphore.h>
#include <sys/wait.h>
#include <unistd.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static sem_t locked;

static void *work(void *arg) {
    pthread_mutex_lock(&lock);
    sem_post(&locked);
    pause();
    return NULL;
}

int main(void) {
    sem_init(&locked, 0, 0);
    pthread_t thread;
    pthread_create(&thread, NULL, work, NULL);
    sem_wait(&locked);
    if (fork() == 0) {
        pthread_mutex_unlock(&lock);
        pthread_mutex_lock(&lock);
    }
    wait(NULL);
    return 0;
}
