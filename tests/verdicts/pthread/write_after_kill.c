// expect: data-race
// A signal does not order what its sender does afterwards.
#include <pthread.h>
#include <signal.h>

static sigset_t wanted;
long request;

static void *serve(void *arg) {
    int number;
    sigwait(&wanted, &number);
    request++; // HERE
    return NULL;
}

int main(void) {
    pthread_t thread;
    sigemptyset(&wanted);
    sigaddset(&wanted, SIGUSR1);
    pthread_sigmask(SIG_BLOCK, &wanted, NULL);
    pthread_create(&thread, NULL, serve, NULL);
    pthread_kill(thread, SIGUSR1);
    request = 7; // HERE
    pthread_join(thread, NULL);
    return 0;
}
