// A hole stays free, a sweep with munmap takes only the program's memory, and mlockall locks only that.
#include "common.h"
#include <sys/resource.h>

static void *allocate(void *unused) {
    return malloc(1);
}

int main(void) {
    static char stack[1 << 16];
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstack(&attributes, stack, sizeof stack);
    const long size = 1L << 30;
    char *hole = map_pages(size / PAGE, PROT_NONE);
    munmap(hole, size);
    pthread_t thread;
    pthread_create(&thread, &attributes, (void *(*)(void *))getpid, NULL);
    join(thread);
    EXPECT(mmap(hole, size, PROT_NONE, ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) == hole);
    munmap(hole, size);

    char *low = (char *)0x300000000000, *own = mmap(low, PAGE, PROT_RW, ANONYMOUS, -1, 0);
    EXPECT(munmap(low, 0x100000000000 - PAGE) == 0);
    EXPECT(own != low || msync(own, PAGE, MS_ASYNC) == -1);
    EXPECT(join(spawn(allocate, NULL)) != NULL);

    char *code = map_pages(2, PROT_RW);
    emit_return(code, 4);
    munmap(code + PAGE, PAGE);
    EXPECT(mprotect(code, 2 * PAGE, PROT_EXEC) == -1 && errno == ENOMEM);
    SHOW(call_code(code));

    // It fails natively for a user with a low limit.
    mlockall(MCL_CURRENT | MCL_FUTURE);
    EXPECT(join(spawn(allocate, NULL)) != NULL);
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    EXPECT(usage.ru_maxrss < 1 << 20);
}
