// expect: data-race
// The sender writes only after it has sent the signal.
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>

static sem_t handled;
int payload, seen;

static void handler(int number) {
    seen = payload; // HERE
    sem_post(&handled);
}

static void *wait_for_handler(void *arg) {
    while (sem_wait(&handled) != 0)
        continue;
    return NULL;
}

int main(void) {
    pthread_t thread;
    sem_init(&handled, 0, 0);
    signal(SIGUSR1, handler);
    pthread_create(&thread, NULL, wait_for_handler, NULL);
    pthread_kill(thread, SIGUSR1);
    payload = 42; // HERE
    pthread_join(thread, NULL);
    return 0;
}
