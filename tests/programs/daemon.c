// A daemon races after leaving its session and folder, and closing every descriptor.
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "race.h"

static void become_daemon(void) {
    if (setsid() < 0 || fork() != 0 || chdir("/") != 0)
        _exit(0);
    alarm(100); // The test's time-out cannot reach another session.
    printf("%d\n", getpid());
    fflush(stdout);
    if (syscall(SYS_close_range, 0, ~0u, 0) != 0)
        for (long descriptor = sysconf(_SC_OPEN_MAX); descriptor-- > 0;)
            close(descriptor);
}

int main(void) {
    // Adopting the daemon lets this process wait for it, so that the test need not poll.
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    if (fork() == 0) {
        become_daemon();
        race();
        return 0;
    }
    while (wait(NULL) > 0)
        continue;
    return 0;
}
