// expect: clean
// A signal orders what its sender did before the return of the sigwait that takes it.
#include <pthread.h>
#include <signal.h>

static sigset_t wanted;
long request;

static void *serve(void *arg) {
    int number;
    sigwait(&wanted, &number);
    request++;
    return NULL;
}

int main(void) {
    pthread_t thread;
    sigemptyset(&wanted);
    sigaddset(&wanted, SIGUSR1);
    pthread_sigmask(SIG_BLOCK, &wanted, NULL);
    pthread_create(&thread, NULL, serve, NULL);
    request = 7;
    pthread_kill(thread, SIGUSR1);
    pthread_join(thread, NULL);
    return 0;
}
