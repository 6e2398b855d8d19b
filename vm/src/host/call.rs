//! Raw system calls, made for the guest or for the engine.
//!
//! The arguments are the guest's to choose, and may name any memory. That is no less safe than the
//! guest's own stores, which run in this address space too.

use std::arch::{asm, global_asm};
use std::mem::offset_of;

use syscalls::{Errno, Sysno};

use crate::cpu::{Local, Mailbox};

pub(crate) type SysResult = Result<u64, Errno>;

pub(crate) fn decode(raw: i64) -> SysResult {
    if (-4095..0).contains(&raw) { Err(Errno::new(-raw as i32)) } else { Ok(raw as u64) }
}

pub(crate) fn encode(result: SysResult) -> i64 {
    result.map_or_else(|errno| -i64::from(errno.into_raw()), |value| value as i64)
}

pub(crate) fn call<const N: usize>(number: Sysno, given: [u64; N]) -> SysResult {
    let mut args = [0; 6];
    args[..N].copy_from_slice(&given);
    let result;
    // SAFETY: see the module's header.
    unsafe {
        asm!("syscall", inlateout("rax") i64::from(number.id()) => result, in("rdi") args[0], in("rsi") args[1],
            in("rdx") args[2], in("r10") args[3], in("r8") args[4], in("r9") args[5], out("rcx") _, out("r11") _,
            options(nostack));
    }
    decode(result)
}

/// The kernel's own code for "make this call again once the handler has run". No call returns it.
pub(crate) const RESTART: Errno = Errno::ERESTARTSYS;

// Inputs: rdi = number, rsi = address of six arguments. Clobbers what the C ABI allows.
//
// | A signal at                  | means                                   | so the handler       |
// | `begin` to `syscall`, both in | not started, or rewound for SA_RESTART | resumes at `restart` |
// | after `syscall`              | finished, perhaps with EINTR            | leaves it alone      |
global_asm!(
    ".globl unsnarl_call, unsnarl_call_syscall, unsnarl_call_restart",
    ".hidden unsnarl_call, unsnarl_call_syscall, unsnarl_call_restart",
    "unsnarl_call:",
    "cmpl $0, %fs:unsnarl_local@tpoff + {pending}",
    "jne unsnarl_call_restart",
    "mov %rdi, %rax",
    "mov (%rsi), %rdi",
    "mov 16(%rsi), %rdx",
    "mov 24(%rsi), %r10",
    "mov 32(%rsi), %r8",
    "mov 40(%rsi), %r9",
    "mov 8(%rsi), %rsi",
    "unsnarl_call_syscall:",
    "syscall",
    "ret",
    "unsnarl_call_restart:",
    "mov $-512, %rax",
    "ret",
    pending = const offset_of!(Local, mailbox) + offset_of!(Mailbox, pending),
    options(att_syntax),
);

unsafe extern "C" {
    fn unsnarl_call(number: u64, args: &[u64; 6]) -> i64;
    fn unsnarl_call_syscall();
    fn unsnarl_call_restart();
}

/// Makes a call that gives way to a signal: it fails with [`RESTART`] if one comes before it has
/// had any effect.
pub(crate) fn interruptible(number: u64, args: &[u64; 6]) -> SysResult {
    // SAFETY: see the module's header.
    decode(unsafe { unsnarl_call(number, args) })
}

/// Where a thread that a signal found at `rip` must go on.
pub(crate) fn after_signal(rip: u64) -> u64 {
    let unstarted = unsnarl_call as *const () as u64..=unsnarl_call_syscall as *const () as u64;
    if unstarted.contains(&rip) { unsnarl_call_restart as *const () as u64 } else { rip }
}

pub(crate) fn gettid() -> u32 {
    call(Sysno::gettid, []).unwrap_or(0) as u32
}

pub(crate) fn exit_process(status: i32) -> ! {
    loop {
        let _ = call(Sysno::exit_group, [status as u64]);
    }
}

/// The address of a value, as a system call's argument.
pub(crate) fn address<T: ?Sized>(value: &T) -> u64 {
    std::ptr::from_ref(value).cast::<u8>() as u64
}

/// The address of a value that the kernel fills in.
pub(crate) fn address_mut<T: ?Sized>(value: &mut T) -> u64 {
    std::ptr::from_mut(value).cast::<u8>() as u64
}
