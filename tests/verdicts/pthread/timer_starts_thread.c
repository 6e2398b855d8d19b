// expect: clean
// Arming a timer comes before the thread that its expiry starts.
#include <semaphore.h>
#include <signal.h>
#include <time.h>

static sem_t done;
static int count;

static void expire(union sigval value) {
    count++;
    sem_post(&done);
}

int main(void) {
    timer_t timer;
    struct sigevent event = {.sigev_notify = SIGEV_THREAD, .sigev_notify_function = expire};
    sem_init(&done, 0, 0);
    timer_create(CLOCK_MONOTONIC, &event, &timer);
    count = 1;
    timer_settime(timer, 0, &(struct itimerspec){.it_value.tv_nsec = 1000000}, NULL);
    sem_wait(&done);
    return count != 2;
}
