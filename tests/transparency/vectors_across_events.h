// Keeps vector registers live while a tool is called in mid-block, where only xmm0-15 are saved.
// The includer defines LOAD_STATE and STORE_STATE, as assembly on (%rdi) and (%rsi), and STATE_SIZE.
#include "common.h"

enum { THREADS = 12, WORDS = 4096 };

struct shared {
    long racy, atomics[WORDS], read_by_all[WORDS];
    char bytes[WORDS];
};

// The lock functions touch no vector register, and the lock is never contended.
ASM_FUNCTION(void, hold_state, (const void *in, void *out, struct shared *shared, void *own), LOAD_STATE R"(
    .irp reg, rbx, r12, r13, r14, rsi
    push %\reg
    .endr
    mov %rdx, %r12
    mov %rcx, %r13
    xor %ebx, %ebx
1:  incq (%r12)                       # a race, reported once and then counted
    lock incq 8(%r12,%rbx,8)          # a new atomic object each time
    mov 8+8*4096(%r12,%rbx,8), %rax   # sets of readers
    addb $1, 8+16*4096(%r12,%rbx)
    mov %rax, 64(%r13,%rbx,8)         # memory with no shadow at first
    mov %r13, %rdi
    call pthread_mutex_lock@PLT
    mov %r13, %rdi
    call pthread_mutex_unlock@PLT
    inc %ebx
    cmp $4096, %ebx
    jb 1b
    lea 64(%r13), %rdi                # an access whose size is known only as it runs
    lea 8+8*4096(%r12), %rsi
    mov $1000, %ecx
    rep movsb
    .irp reg, rsi, r14, r13, r12, rbx
    pop %\reg
    .endr
)" STORE_STATE "vzeroupper\nret");

static struct shared shared;

static void *count_damage(void *index) {
    uint8_t in[STATE_SIZE], out[STATE_SIZE];
    for (size_t i = 0; i < sizeof in; i++)
        in[i] = i % 251 + (long)index;
    hold_state(in, out, &shared, map_pages(WORDS * 8 / PAGE + 1, PROT_RW));
    return (void *)(long)(memcmp(in, out, sizeof in) != 0);
}
