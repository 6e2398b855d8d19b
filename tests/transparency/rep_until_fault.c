// A string instruction with an endless count stops at a guard page, with checks on.
#include "common.h"

static sigjmp_buf back;
static char *volatile reached;

static void escape(int number, siginfo_t *info, void *context) {
    reached = info->si_addr;
    siglongjmp(back, 1);
}

static void *fill(void *backwards) {
    char *pages = map_pages(4, PROT_NONE), *at = pages + 2 * PAGE;
    mprotect(pages + PAGE, 2 * PAGE, PROT_RW);
    long count = 1L << 44;
    if (!sigsetjmp(back, 1))
        asm volatile("test %2, %2; jz 1f; std; 1: rep stosb" : "+D"(at), "+c"(count) : "r"(backwards), "a"(1) : "memory");
    SHOW(reached - pages);
    return NULL;
}

int main(void) {
    on_signal(SIGSEGV, escape, 0);
    join(spawn(fill, NULL));
    join(spawn(fill, ""));
}
