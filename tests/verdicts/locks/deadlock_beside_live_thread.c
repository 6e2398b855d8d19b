// expect: deadlock
// also: lock-order
// A wait cannot take its mutex back. The main thread is woken by a timer, and must get to finish.
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <unistd.h>

static pthread_mutex_t outer = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t inner = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static sem_t is_waiting, has_rung;
static int ready;

static void *waiter(void *arg) {
    pthread_mutex_lock(&outer);
    pthread_mutex_lock(&inner);
    sem_post(&is_waiting);
    while (!ready)
        pthread_cond_wait(&changed, &inner); // HERE
    return NULL;
}

static void *waker(void *arg) {
    sem_wait(&is_waiting);
    pthread_mutex_lock(&inner);
    ready = 1;
    pthread_cond_signal(&changed);
    pthread_mutex_lock(&outer); // HERE
    return NULL;
}

static void ring(int number) { sem_post(&has_rung); }

int main(void) {
    sem_init(&is_waiting, 0, 0);
    sem_init(&has_rung, 0, 0);
    signal(SIGALRM, ring);
    pthread_t threads[2];
    pthread_create(&threads[0], NULL, waiter, NULL);
    pthread_create(&threads[1], NULL, waker, NULL);
    alarm(1);
    while (sem_wait(&has_rung) != 0) {}
    return 0;
}
