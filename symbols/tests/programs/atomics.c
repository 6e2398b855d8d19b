// A function's name gives the verdict on its loads, then on its stores: `ordered` (atomic), `plain` or `unknown`.
// `some` means that at least one is atomic, and `none` that there are none.
#include <stdatomic.h>
#include "atomics.h"

struct queue { int size; _Atomic int ready; atomic_long slots[4]; struct queue *next; };
struct lookalike { int ready; };

static atomic_int flag;
static int raw, ordinary;
static volatile int polled;
static struct queue queue;
void *escape[] = {&flag, &raw, &ordinary, (void *)&polled, &queue};
void prepare(void);

int ordered_none_generic(struct queue *q) { return atomic_load(&q->ready); }
int ordered_none_builtin(int *p) { return __atomic_load_n(p, __ATOMIC_RELAXED); }
long ordered_none_widened(int *p) { return 1 + (long)__atomic_load_n(p, __ATOMIC_RELAXED); }
int ordered_none_macro(int *p) { return peek(*p); }
void ordered_none_macro_argument(int *p) { CHECK(__atomic_load_n(p, __ATOMIC_RELAXED) == 1); }
int ordered_none_global(void) { return flag + 1; }
int ordered_none_global_member(void) { return queue.ready; }
void ordered_none_member(struct queue *q) { while (!q->ready) continue; }
long ordered_none_element(struct queue *q, int i) { return q->slots[i]; }
int ordered_none_pointer(_Atomic int *p) { return *p; }
int ordered_none_cast(int *p) { return *(_Atomic int *)p; }
long some_none_extern(void) { return elsewhere; }
int some_none_chain(struct queue *q) { return q->next->ready; }
int some_none_update(int *p) { return __atomic_fetch_or(p, 6, __ATOMIC_SEQ_CST); }
void none_ordered_macro(int *p) { publish(*p, 1); }
void none_ordered_sync(int *p) { __sync_lock_release(p); }

void ordered_plain_both(int *slots, int i) { slots[i] = atomic_load(&flag); }
void plain_ordered_lines(struct queue *q) {
    atomic_store_explicit(&q->ready,
                          q->size,
                          memory_order_release);
}
void ordered_plain_head(int *p) { if (peek(*p)) ordinary = 1; }

void ordered_plain_openmp(int *from, int *to) {
    prepare();
#pragma omp atomic read
    *to = *from;
}
void plain_ordered_openmp(int *from, int *to) {
    int value = *from;
    prepare();
#pragma omp atomic write
    *to = value;
}

// GCC gives the load that starts this loop no position of its own.
double total;
void some_any_openmp_update(void) {
    prepare();
#pragma omp atomic
    total += 0.5;
}

void plain_plain_ordinary(struct queue *q) { q->size = ordinary; }
void plain_plain_volatile(void) { polled = polled / 3; }
int ordered_none_once(void) { return READ_ONCE(raw); }
int plain_none_macro(void) { return VALUE_OF(raw); }
int plain_none_pointer(int *p) { return *p; }
void plain_plain_fence(int *p) { atomic_thread_fence(memory_order_acquire), *p = ordinary; }
int plain_none_comment(int *p) { return *p /* not atomic_load(p) */; }
int plain_none_lookalike(struct lookalike *q) { return q->ready; }

int unknown_none_command_line(int *p) { return FROM_COMMAND_LINE(p); }
int unknown_none_assembly(int *p) {
    int value;
    __asm__("movl %1, %0" : "=r"(value) : "m"(*p));
    return value;
}
