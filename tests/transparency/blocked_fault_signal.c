// A fault signal that is sent, not raised, waits while it is blocked.
#include "common.h"

static void note(int number, siginfo_t *info, void *context) {
    printf("caught %d\n", number);
}

int main(void) {
    on_signal(SIGSEGV, note, 0);
    mask_signal(SIG_BLOCK, SIGSEGV);
    raise(SIGSEGV);
    sigset_t pending;
    sigpending(&pending);
    EXPECT(sigismember(&pending, SIGSEGV));
    mask_signal(SIG_UNBLOCK, SIGSEGV);
    puts("unblocked");

    mask_signal(SIG_BLOCK, SIGBUS);
    raise(SIGBUS);
    sigset_t wanted = only(SIGBUS);
    EXPECT(sigtimedwait(&wanted, NULL, &(struct timespec){1, 0}) == SIGBUS);
}
