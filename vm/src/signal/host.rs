//! The host's signal handler, and the host's mask.
//!
//! The handler runs on a stack of its own with everything blocked. It takes no lock and never runs
//! guest code: it leaves a note in the mailbox, and at most changes where the thread resumes.

use std::arch::naked_asm;
use std::ffi::c_void;
use std::io;
use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, OnceLock};

use syscalls::Sysno;

use super::actions::{Action, SA_RESTORER, SIGNALS};
use super::{FAULTS, bit, time_limit};
use crate::addr::PAGE;
use crate::cpu::{HostFault, Mailbox, mailbox};
use crate::gate::{CodeAddr, Payload, Reason};
use crate::host::call::{self, SysResult, address, address_mut, call, gettid};
use crate::host::region::Region;
use crate::launch::internal_error;
use crate::{lock, memory, stacks};

const STACK_SIZE: u64 = 64 << 10;
const TRAP_FLAG: u64 = 1 << 8;

/// The guest has set the trap flag, and we have cleared it.
pub(crate) static TRIED_TO_STEP: AtomicBool = AtomicBool::new(false);
/// The code cache's addresses, and its exit stub.
static CACHE: OnceLock<(Range<u64>, CodeAddr)> = OnceLock::new();
static SPARE_STACKS: Mutex<Vec<Region>> = Mutex::new(Vec::new());

pub(crate) fn watch_cache(addresses: Range<u64>, exit: CodeAddr) {
    CACHE.get_or_init(|| (addresses, exit));
}

pub(crate) struct HandlerStack(Region);

impl HandlerStack {
    pub fn new() -> io::Result<Self> {
        let spare = lock(&SPARE_STACKS).pop();
        spare.map_or_else(|| Region::new(STACK_SIZE), Ok).map(Self)
    }

    pub fn activate(&self) {
        let _ = call(Sysno::sigaltstack, [address(&[self.0.start(), 0, STACK_SIZE]), 0]);
    }

    /// The thread has blocked every signal for good.
    pub fn recycle(self) {
        lock(&SPARE_STACKS).push(self.0);
    }
}

pub(super) fn catching(flags: u64) -> Action {
    #[unsafe(naked)]
    extern "C" fn restorer() {
        naked_asm!("mov eax, {}", "syscall", const libc::SYS_rt_sigreturn)
    }
    /// The kernel leaves the guest's alignment-check flag set, and some emulators misalign the stack.
    #[unsafe(naked)]
    extern "C" fn entry() {
        naked_asm!("push 2", "popfq", "push rbp", "mov rbp, rsp", "and rsp, -16", "call {}", "leave", "ret", sym handler)
    }
    let flags = flags | (libc::SA_SIGINFO | libc::SA_ONSTACK) as u64 | SA_RESTORER;
    Action {
        handler: entry as *const () as u64,
        flags,
        restorer: restorer as *const () as u64,
        mask: u64::MAX,
    }
}

extern "C" fn handler(signal: i32, info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel passes both, and the information is 128 bytes long.
    let (code, info, context) = unsafe {
        ((*info).si_code, info.cast::<[u64; 16]>().read(), &mut *context.cast::<libc::ucontext_t>())
    };
    // SAFETY: a `greg_t` is a 64-bit integer.
    let registers = unsafe { &mut *(&raw mut context.uc_mcontext.gregs).cast::<[u64; 23]>() };
    let mailbox = mailbox();
    let is_fault_signal = FAULTS & bit(signal) != 0;
    if is_fault_signal && code > 0 {
        return on_fault(signal, info, registers, mailbox);
    }
    if time_limit::is_reminder(&info) {
        return call_into_engine(registers, mailbox);
    }
    if mailbox.pending.load(Relaxed) != 0 || is_fault_signal && mailbox.mask.load(Relaxed) & bit(signal) != 0
    {
        mailbox.held.fetch_or(bit(signal), Relaxed);
        return;
    }
    // SAFETY: the thread reads the information only while a signal is pending, and none is.
    unsafe { mailbox.info.get().write(info) };
    mailbox.pending.store(signal as u32, Relaxed);
    // SAFETY: the kernel's mask is the first word of the C library's.
    unsafe { (&raw mut context.uc_sigmask).cast::<u64>().write(!FAULTS) };
    call_into_engine(registers, mailbox);
}

/// Has the thread leave the code cache or its system call.
fn call_into_engine(registers: &mut [u64; 23], mailbox: &Mailbox) {
    mailbox.budget.store(-1, Relaxed);
    registers[libc::REG_RIP as usize] = call::after_signal(registers[libc::REG_RIP as usize]);
}

fn on_fault(signal: i32, info: [u64; 16], registers: &mut [u64; 23], mailbox: &Mailbox) {
    let [rip, rsp, r11] = [libc::REG_RIP, libc::REG_RSP, libc::REG_R11].map(|index| index as usize);
    let (address, [shadow_start, shadow_end]) =
        (info[2], mailbox.shadow_limits.each_ref().map(|at| at.load(Relaxed)));
    if signal == libc::SIGTRAP && info[1] as i32 == libc::TRAP_TRACE {
        // The steps would be those of emitted code, not the guest's.
        registers[libc::REG_EFL as usize] &= !TRAP_FLAG;
        return TRIED_TO_STEP.store(true, Relaxed);
    }
    if let Some(recovery) = memory::recovery(registers[rip]) {
        registers[rip] = recovery;
        return;
    }
    let Some((_, exit)) = CACHE.get().filter(|(cache, _)| cache.contains(&registers[rip])) else {
        internal_error(format_args!("signal {signal} at {:#x}, for address {address:#x}", registers[rip]))
    };
    if registers[rsp] == shadow_start + PAGE && address == registers[rsp] - 8 {
        // SAFETY: the thread is pushing a frame, so `rsp` is the top of its shadow stack.
        registers[rsp] = unsafe { stacks::make_room(registers[rsp], shadow_end) };
        return;
    }
    let [error, trap, cr2] =
        [libc::REG_ERR, libc::REG_TRAPNO, libc::REG_CR2].map(|index| registers[index as usize]);
    // SAFETY: the thread reads this only in the exit that we now send it to.
    unsafe {
        mailbox.fault.get().write(HostFault {
            info,
            rip: registers[rip],
            r11: registers[r11],
            error,
            trap,
            cr2,
        })
    };
    registers[r11] = Payload::new(Reason::Fault, 0).0.into();
    registers[rip] = exit.0;
}

pub(super) fn last_fault() -> HostFault {
    // SAFETY: only a fault in the code cache writes it, and this thread is not there.
    unsafe { mailbox().fault.get().read() }
}

/// The pending signal. It stays pending, and keeps the others blocked, until [`release_pending`].
pub(super) fn pending() -> (i32, [u64; 16]) {
    let mailbox = mailbox();
    // SAFETY: the handler does not write while a signal is pending.
    (mailbox.pending.load(Relaxed) as i32, unsafe { mailbox.info.get().read() })
}

pub(super) fn release_pending() {
    mailbox().pending.store(0, Relaxed);
    restore_mask();
}

pub(crate) fn guest_mask() -> u64 {
    mailbox().mask.load(Relaxed)
}

/// Sets the guest's mask, unless a signal that was caught under the old one has yet to be delivered.
pub(crate) fn try_set_mask(mask: u64) -> SysResult {
    let host_mask = mask & !FAULTS;
    call::interruptible(
        Sysno::rt_sigprocmask.id() as u64,
        &[libc::SIG_SETMASK as u64, address(&host_mask), 0, 8, 0, 0],
    )?;
    let mailbox = mailbox();
    mailbox.mask.store(mask, Relaxed);
    if mailbox.held.load(Relaxed) & !mask != 0 {
        let released = mailbox.held.fetch_and(mask, Relaxed) & !mask;
        SIGNALS.filter(|&signal| released & bit(signal) != 0).for_each(send_to_self);
    }
    Ok(0)
}

/// Undoes [`block_all`]. If a signal is pending, its delivery will.
pub(crate) fn restore_mask() {
    let _ = try_set_mask(guest_mask());
}

/// Returns the host's old mask.
pub(crate) fn set_host_mask(mask: u64) -> u64 {
    let mut old = 0u64;
    let _ = call(Sysno::rt_sigprocmask, [libc::SIG_SETMASK as u64, address(&mask), address_mut(&mut old), 8]);
    old
}

pub(crate) fn block_all() {
    set_host_mask(!FAULTS);
}

pub(super) fn send_to_self(signal: i32) {
    let _ = call(Sysno::tkill, [gettid().into(), signal as u64]);
}

/// Ends the process as the signal's default action does.
pub(crate) fn die(signal: i32) -> ! {
    Action::default().set_on_host(signal);
    set_host_mask(!bit(signal));
    send_to_self(signal);
    // The first process of a namespace is not killed by its own signals.
    call::exit_process(128 + signal)
}
