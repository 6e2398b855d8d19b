/* Tells unsnarl about a program's own locks, queues, pools and fibers. For C89 and later, and C++.
 *
 * Natively each function costs about a dozen instructions and has no effect; there is nothing to link.
 * With UNSNARL_DISABLE defined, or anywhere but x86-64 Linux, each is empty.
 *
 * SPDX-License-Identifier: MIT OR Apache-2.0 */

#ifndef UNSNARL_H
#define UNSNARL_H

#include <stddef.h>

#ifdef __GNUC__
#define UNSNARL_FUNCTION_ static __inline__ __attribute__((__always_inline__, __unused__))
#else
#define UNSNARL_FUNCTION_ static
#endif

/* How a lock is taken. UNSNARL_TRY may be added to either mode. */
enum {
    UNSNARL_EXCLUSIVE = 0,
    UNSNARL_SHARED = 1,
    UNSNARL_TRY = 2 /* It would have given up, at once or after a time. */
};

UNSNARL_FUNCTION_ size_t unsnarl_request_(size_t number, const volatile void *object, size_t argument) {
    size_t answer = 0;
#if defined(__GNUC__) && defined(__x86_64__) && defined(__LP64__) && defined(__linux__) && !defined(UNSNARL_DISABLE)
    const volatile void *words[6];
    words[0] = (const volatile void *)(0x554e0000 + number);
    words[1] = object;
    words[2] = (const volatile void *)argument;
    words[3] = words[4] = words[5] = NULL;
    /* Two whole turns of a register and an exchange with itself, which only unsnarl takes for a request. */
    __asm__ __volatile__("{rolq $3, %%rdi|rol rdi, 3}\n\t"
                         "{rolq $13, %%rdi|rol rdi, 13}\n\t"
                         "{rolq $61, %%rdi|rol rdi, 61}\n\t"
                         "{rolq $51, %%rdi|rol rdi, 51}\n\t"
                         "{xchgq %%rbx, %%rbx|xchg rbx, rbx}"
                         : "+d"(answer)
                         : "a"(words)
                         : "cc", "memory");
#else
    (void)number;
    (void)object;
    (void)argument;
#endif
    return answer;
}

/* Whether the program runs under unsnarl. */
UNSNARL_FUNCTION_ int unsnarl_is_running(void) { return unsnarl_request_(0, NULL, 0) != 0; }

/* What a thread did before unsnarl_happens_before(tag) is ordered before what any thread does after a later
 * unsnarl_happens_after(tag). A tag is any address, and is never read. Its releases add up until it is forgotten. */
UNSNARL_FUNCTION_ void unsnarl_happens_before(const volatile void *tag) { unsnarl_request_(1, tag, 0); }
UNSNARL_FUNCTION_ void unsnarl_happens_after(const volatile void *tag) { unsnarl_request_(2, tag, 0); }
UNSNARL_FUNCTION_ void unsnarl_forget_tag(const volatile void *tag) { unsnarl_request_(3, tag, 0); }

/* A mutex or a read-write lock, which may be recursive. These two separate it from other locks at its address. */
UNSNARL_FUNCTION_ void unsnarl_lock_created(const volatile void *lock) { unsnarl_request_(4, lock, 0); }
UNSNARL_FUNCTION_ void unsnarl_lock_destroyed(const volatile void *lock) { unsnarl_request_(5, lock, 0); }
/* Optional, before the thread starts to wait. It lets a deadlock be reported as it happens. */
UNSNARL_FUNCTION_ void unsnarl_lock_acquiring(const volatile void *lock, unsigned how) { unsnarl_request_(6, lock, how); }
/* Once the thread has the lock. */
UNSNARL_FUNCTION_ void unsnarl_lock_acquired(const volatile void *lock, unsigned how) { unsnarl_request_(7, lock, how); }
/* While the thread still has the lock. */
UNSNARL_FUNCTION_ void unsnarl_lock_releasing(const volatile void *lock) { unsnarl_request_(8, lock, 0); }

/* A piece of a pool is handed out. It has no history, and holds no lock. */
UNSNARL_FUNCTION_ void unsnarl_pool_allocated(const volatile void *piece, size_t size) { unsnarl_request_(9, piece, size); }
/* A piece is about to go back, which counts as writing all of it. */
UNSNARL_FUNCTION_ void unsnarl_pool_freeing(const volatile void *piece, size_t size) { unsnarl_request_(10, piece, size); }

/* A fiber, named by any address, starts after all that its creator has done. */
UNSNARL_FUNCTION_ void unsnarl_fiber_created(const volatile void *fiber) { unsnarl_request_(11, fiber, 0); }
/* Just before a switch to `fiber`, or to the thread's own stack for NULL. */
UNSNARL_FUNCTION_ void unsnarl_fiber_switching(const volatile void *fiber) { unsnarl_request_(12, fiber, 0); }
UNSNARL_FUNCTION_ void unsnarl_fiber_destroyed(const volatile void *fiber) { unsnarl_request_(13, fiber, 0); }

/* No race on the range is reported until it is checked again or freed. */
UNSNARL_FUNCTION_ void unsnarl_ignore_range(const volatile void *start, size_t size) { unsnarl_request_(14, start, size); }
UNSNARL_FUNCTION_ void unsnarl_check_range(const volatile void *start, size_t size) { unsnarl_request_(15, start, size); }

/* This thread's reads and writes between the two are not checked. Pairs nest. */
UNSNARL_FUNCTION_ void unsnarl_ignore_begin(void) { unsnarl_request_(16, NULL, 0); }
UNSNARL_FUNCTION_ void unsnarl_ignore_end(void) { unsnarl_request_(17, NULL, 0); }

/* Names this thread for reports and for --thread. The first 256 bytes are copied. */
UNSNARL_FUNCTION_ void unsnarl_name_thread(const char *name) { unsnarl_request_(18, name, 256); }

#endif
