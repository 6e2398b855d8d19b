// Processes that run beside their parent in its memory, and processes made by clone3.
#include "common.h"
#include <linux/sched.h>
#include <poll.h>

static _Atomic int turn;
static _Atomic pid_t seen_pid;

static int take_turns(void *unused) {
    seen_pid = syscall(SYS_getpid);
    for (int i = 1; i < 20; i += 2) {
        while (turn != i)
            continue;
        turn++;
    }
    return 7;
}

static int sleep_on_futex(void *unused) {
    static int word;
    return syscall(SYS_futex, &word, 0, 0, NULL);
}

static int become_shell(void *unused) {
    return execl("/bin/sh", "sh", "-c", "sleep 0.1; exit 5", NULL);
}

static pid_t beside(int (*function)(void *)) {
    pid_t child = clone(function, map_pages(32, PROT_RW) + 32 * PAGE, CLONE_VM | SIGCHLD, NULL);
    must(child > 0, "clone");
    return child;
}

static void ignore(int number, siginfo_t *info, void *context) {}

int main(void) {
    pid_t child = beside(take_turns);
    for (int i = 0; i < 20; i += 2) {
        while (turn != i)
            continue;
        turn++;
    }
    SHOW(wait_status(child));
    EXPECT(seen_pid == child);

    child = beside(sleep_on_futex);
    sleep_ms(100);
    kill(child, SIGKILL);
    SHOW(wait_status(child));
    SHOW(wait_status(beside(become_shell)));

    on_signal(SIGUSR1, ignore, 0);
    int pidfd = -1;
    struct clone_args args = {
        .flags = CLONE_PIDFD | CLONE_CLEAR_SIGHAND, .pidfd = (uintptr_t)&pidfd, .exit_signal = SIGCHLD};
    child = syscall(SYS_clone3, &args, sizeof args);
    if (child == 0)
        _exit(kill(getpid(), SIGUSR1));
    // A container's seccomp profile may refuse clone3.
    if (child > 0) {
        EXPECT(poll(&(struct pollfd){pidfd, POLLIN}, 1, -1) == 1);
        SHOW(wait_status(child));
    }
}
