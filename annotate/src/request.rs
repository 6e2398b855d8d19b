//! The instructions that unsnarl takes for a request.
//!
//! Invariant: natively they change nothing but the flags. The numbers are those of `unsnarl.h`.

pub enum Request {
    IsRunning = 0,
    HappensBefore = 1,
    HappensAfter = 2,
    ForgetTag = 3,
    LockCreated = 4,
    LockDestroyed = 5,
    LockAcquiring = 6,
    LockAcquired = 7,
    LockReleasing = 8,
    PoolAllocated = 9,
    PoolFreeing = 10,
    FiberCreated = 11,
    FiberSwitching = 12,
    FiberDestroyed = 13,
    IgnoreRange = 14,
    CheckRange = 15,
    IgnoreBegin = 16,
    IgnoreEnd = 17,
    NameThread = 18,
}

#[cfg(all(target_arch = "x86_64", target_pointer_width = "64", target_os = "linux", not(miri)))]
#[inline(always)]
pub fn send(request: Request, object: usize, argument: usize) -> usize {
    let words = [0x554e_0000 + request as usize, object, argument, 0, 0, 0];
    let mut answer = 0;
    // SAFETY: the rotations add up to two whole turns, and the exchange is of a register with itself.
    // Under unsnarl, `rdx` changes too. Without `nomem`, no access is moved past the request.
    unsafe {
        core::arch::asm!(
            "rol rdi, 3",
            "rol rdi, 13",
            "rol rdi, 61",
            "rol rdi, 51",
            "xchg rbx, rbx",
            in("rax") words.as_ptr(),
            inout("rdx") answer,
            options(nostack),
        );
    }
    answer
}

#[cfg(not(all(target_arch = "x86_64", target_pointer_width = "64", target_os = "linux", not(miri))))]
#[inline(always)]
pub fn send(_: Request, _: usize, _: usize) -> usize {
    0
}
