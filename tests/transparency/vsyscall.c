// Old static programs ask the time through a page at a fixed address.
#include "common.h"

static void unsupported(int number, siginfo_t *info, void *context) {
    _exit(77);
}

int main(void) {
    on_signal(SIGSEGV, unsupported, 0);
    time_t stored, now = ((time_t(*)(time_t *))0xffffffffff600400)(&stored);
    struct timeval exact;
    EXPECT(((long (*)(struct timeval *, void *))0xffffffffff600000)(&exact, NULL) == 0);
    EXPECT(now == stored && labs(exact.tv_sec - now) < 60);
}
