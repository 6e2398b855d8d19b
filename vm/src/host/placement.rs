//! Keeps the engine's mappings away from where the kernel puts the guest's.
//!
//! The `unsnarl` binary is linked with `--wrap` for each name of `mmap`, so this also places what `malloc`,
//! `pthread_create` and the tool ask for.
//!
//! Invariant: a hole that the guest has just made is still there when it comes to fill it, and its
//! libraries stay next to each other and to the code cache.
//! Gives up: the address is only a hint. If it is taken, the kernel chooses.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use syscalls::Sysno;

use super::call::call;
use crate::addr::PAGE;

/// Clear of every layout's `mmap` area, of the guest's break, and of the round numbers that runtimes pick.
const START: u64 = 0x3123_4000_0000;
const SIZE: u64 = 0x0d00_0000_0000;
const HUGE_PAGE: u64 = 2 << 20;

static USED: AtomicU64 = AtomicU64::new(0);

fn next_place(len: u64) -> u64 {
    let align = |used: u64| used.next_multiple_of(if len < HUGE_PAGE { PAGE } else { HUGE_PAGE });
    let (Ok(used) | Err(used)) =
        USED.fetch_update(Relaxed, Relaxed, |used| Some((align(used) + len.min(SIZE)) % SIZE));
    START + align(used)
}

extern "C" fn mmap(hint: u64, len: u64, protection: i32, flags: i32, descriptor: i32, offset: u64) -> u64 {
    // Emitted code reaches the guest's data most cheaply from nearby.
    let anywhere =
        hint == 0 && flags & (libc::MAP_FIXED | libc::MAP_32BIT) == 0 && protection & libc::PROT_EXEC == 0;
    let hint = if anywhere { next_place(len) } else { hint };
    call(Sysno::mmap, [hint, len, protection as u64, flags as u64, descriptor as u64, offset]).unwrap_or_else(
        |errno| {
            // SAFETY: the C library's `errno` is this thread's own.
            unsafe { *libc::__errno_location() = errno.into_raw() };
            libc::MAP_FAILED as u64
        },
    )
}

#[unsafe(no_mangle)]
#[unsafe(naked)]
extern "C" fn __wrap_mmap() {
    std::arch::naked_asm!("jmp {}", sym mmap)
}

#[unsafe(no_mangle)]
#[unsafe(naked)]
extern "C" fn __wrap_mmap64() {
    std::arch::naked_asm!("jmp {}", sym mmap)
}

#[unsafe(no_mangle)]
#[unsafe(naked)]
extern "C" fn __wrap___mmap() {
    std::arch::naked_asm!("jmp {}", sym mmap)
}
