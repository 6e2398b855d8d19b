// A program's own seccomp filter judges its system calls, and only those, in threads and after exec.
#include "common.h"
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <sys/prctl.h>

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define ON(value, action) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, 0, 1), BPF_STMT(BPF_RET | BPF_K, action)
#define ELSE(action) BPF_STMT(BPF_RET | BPF_K, action)
#define INSTALL(...)                                                          \
    ({                                                                        \
        struct sock_filter code[] = {__VA_ARGS__};                            \
        struct sock_fprog program = {sizeof code / sizeof *code, code};       \
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program);                 \
    })

static void answer(int number, siginfo_t *info, void *context) {
    EXPECT(info->si_syscall == SYS_getuid && info->si_errno == 9 && info->si_code == 1);
    EXPECT(info->si_call_addr == (void *)REG(context, RIP));
    REG(context, RAX) = 1234;
}

static void *ask(void *unused) {
    EXPECT(syscall(SYS_getppid) == -1 && errno == EDOM);
    return NULL;
}

int main(int argc, char **argv) {
    if (argc > 1)
        return ask(NULL), prctl(PR_GET_SECCOMP);
    require(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    EXPECT(INSTALL(LOAD(nr)) == -1 && errno == EINVAL);
    require(INSTALL(LOAD(nr), ON(SYS_getppid, SECCOMP_RET_ERRNO | EDOM), ON(SYS_getuid, SECCOMP_RET_TRAP | 9),
                    ELSE(SECCOMP_RET_ALLOW)) == 0);
    join(spawn(ask, NULL));
    on_signal(SIGSYS, answer, 0);
    SHOW(syscall(SYS_getuid));

    pid_t child = fork();
    if (child == 0)
        execl(argv[0], argv[0], "again", NULL);
    SHOW(wait_status(child));

    if ((child = fork()) == 0) {
        INSTALL(LOAD(nr), ON(SYS_write, SECCOMP_RET_ALLOW), ELSE(SECCOMP_RET_KILL_PROCESS));
        printf("confined: %.3f\n", strtod("1.5", NULL));
        syscall(SYS_getgid);
    }
    SHOW(WTERMSIG(wait_status(child)));

    INSTALL(LOAD(nr), ON(SYS_write, SECCOMP_RET_ALLOW), ON(SYS_exit_group, SECCOMP_RET_ALLOW),
            ELSE(SECCOMP_RET_KILL_PROCESS));
    puts("leaving");
}
