// Makes a child die of an internal error of unsnarl's, and ignores how it ended. The child sends itself a
// signal that is marked as a fault, which arrives while unsnarl's own code is making the system call.
// With an argument, the child waits for its parent to end first.
#define _GNU_SOURCE
#include <signal.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int argc, char **argv) {
    pid_t parent = getpid();
    if (fork() == 0) {
        while (argc > 1 && getppid() == parent)
            usleep(1000);
        siginfo_t fault = {.si_signo = SIGSEGV, .si_code = SEGV_MAPERR};
        syscall(SYS_rt_tgsigqueueinfo, getpid(), gettid(), SIGSEGV, &fault);
    } else if (argc == 1) {
        wait(NULL);
    }
}
