// expect: deadlock
// Only a write of its own would run the handler.
#include <semaphore.h>
#include <signal.h>

static sem_t never;

static void ignore(int number) {}

int main(void) {
    signal(SIGPIPE, ignore);
    sem_init(&never, 0, 0);
    sem_wait(&never); // HERE
    return 0;
}
