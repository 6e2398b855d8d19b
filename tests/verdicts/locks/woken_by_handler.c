// expect: clean
// A child's end runs the handler that posts.
#include <semaphore.h>
#include <signal.h>
#include <unistd.h>

static sem_t ended;

static void post(int number) { sem_post(&ended); }

int main(void) {
    sem_init(&ended, 0, 0);
    signal(SIGCHLD, post);
    if (fork() == 0)
        return sleep(1);
    while (sem_wait(&ended) != 0)
        ;
    return 0;
}
