// A child that blocks for good is left for its parent or its alarm to end.
#include "common.h"

static pid_t parked_child(unsigned alarm_seconds) {
    pid_t child = fork();
    if (child == 0) {
        sem_t never;
        sem_init(&never, false, 0);
        alarm(alarm_seconds);
        take(&never);
    }
    return child;
}

int main(void) {
    pid_t timed = parked_child(1), untimed = parked_child(0);
    EXPECT(wait_status(timed) == SIGALRM);
    kill(untimed, SIGTERM);
    EXPECT(wait_status(untimed) == SIGTERM);
}
