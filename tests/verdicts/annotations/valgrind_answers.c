// expect: clean
// stderr: [  -7|00ff|ab |x|4294967296|2.50|%|1 2]
// The requests that answer a question, or print.
#include <assert.h>
#include <stdlib.h>
#include <string.h>
#include <valgrind/helgrind.h>

static char stack[4096], bytes[4];
static int pools[2];

static long weigh(long thread, long a, long b, long c) { return thread + 10 * a + 100 * b + 1000 * c; }

static long nest(long thread, long a) { return VALGRIND_NON_SIMD_CALL3(weigh, a, 3, 4) + 10000; }

int main(void) {
    for (long i = 0; i < 3; i++)
        assert(VALGRIND_NON_SIMD_CALL1(nest, i) == 14301 + 10 * (unsigned long)i);
    assert(RUNNING_ON_VALGRIND == 1 && VALGRIND_COUNT_ERRORS == 0);
    VALGRIND_PRINTF("[%4d|%04x|%-3.2s|%c|%lu|%.2f|%%|%d %d]\n", -7, 255, "abc", 'x', 1ul << 32, 2.5, 1, 2);

    /* Older headers have no macro for the tool's name. */
    char text[64];
    assert(VALGRIND_DO_CLIENT_REQUEST_EXPR(0, 0x1004, text, 4, 0, 0, 0) == sizeof "unsnarl");
    assert(strcmp(text, "uns") == 0);
    VALGRIND_MAP_IP_TO_SRCLOC(main, text);
    assert(strstr(text, "valgrind_answers.c:") == text);

    VALGRIND_CREATE_MEMPOOL(&pools[0], 0, 0);
    VALGRIND_MOVE_MEMPOOL(&pools[0], &pools[1]);
    assert(!VALGRIND_MEMPOOL_EXISTS(&pools[0]) && VALGRIND_MEMPOOL_EXISTS(&pools[1]));
    VALGRIND_DESTROY_MEMPOOL(&pools[1]);
    assert(!VALGRIND_MEMPOOL_EXISTS(&pools[1]));

    unsigned id = VALGRIND_STACK_REGISTER(stack, stack + 2048);
    assert(id != VALGRIND_STACK_REGISTER(stack + 4096, stack + 2048));
    VALGRIND_STACK_CHANGE(id, stack, stack + 1024);
    VALGRIND_STACK_DEREGISTER(id);

    VALGRIND_HG_DISABLE_CHECKING(bytes + 1, 1);
    assert(VALGRIND_HG_GET_ABITS(bytes, text, 4) == 3 && text[0] == '\xff' && text[1] == 0);
    char *block = malloc(24);
    /* Some versions of this macro do not compile. */
    assert(VALGRIND_DO_CLIENT_REQUEST_EXPR(0, _VG_USERREQ__HG_CLEAN_MEMORY_HEAPBLOCK, block, 0, 0, 0, 0) == 24);
    return 0;
}
