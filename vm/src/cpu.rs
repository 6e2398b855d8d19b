//! The part of a thread's state that emitted code and signal handlers reach.
//!
//! Invariant: it sits at one offset from `fs` in every thread, and starts as zeros. The engine owns
//! `r10`, `r11` and `r15`; the guest's values of those are always up to date in [`Cpu::gpr`].

use std::arch::{asm, global_asm};
use std::cell::UnsafeCell;
use std::mem::offset_of;
use std::sync::atomic::{AtomicI32, AtomicU32, AtomicU64};

use iced_x86::Register;
use iced_x86::code_asm::{AsmMemoryOperand, ptr};

use crate::runs;

pub(crate) const RAX: usize = 0;
pub(crate) const RCX: usize = 1;
pub(crate) const RDX: usize = 2;
pub(crate) const RBX: usize = 3;
pub(crate) const RSP: usize = 4;
pub(crate) const RBP: usize = 5;
pub(crate) const RSI: usize = 6;
pub(crate) const RDI: usize = 7;

/// Registers that belong to the engine: among those that compilers reach for last.
pub(crate) const STOLEN: [Register; 3] = [Register::R11, Register::R10, Register::R15];

pub(crate) const DIRECTION_FLAG: u64 = 1 << 10;

/// How many words of per-thread state a tool can offer to its emitted code.
pub const TOOL_WORDS: usize = 3;

#[repr(C, align(64))]
#[derive(Clone)]
pub(crate) struct Cpu {
    pub xmm: [[u64; 2]; 16],
    /// In encoding order.
    pub gpr: [u64; 16],
    pub rflags: u64,
    /// The hardware's `r11` at the gate: the address of an access.
    pub address: u64,
    /// The hardware's `r15` at the gate: the guest address to go on at.
    pub target: u64,
    /// Where in the cache an exit resumes.
    pub next: u64,
    pub host_sp: u64,
    pub shadow_sp: u64,
    /// Holds `rax` while `rax` holds the flags.
    pub spill: u64,
    /// The stack pointer just before an instruction that may have switched stacks.
    pub old_sp: u64,
    pub fs_base: u64,
    pub gs_base: u64,
    pub own_address: u64,
    /// What the gate calls, and its first argument.
    pub handler: u64,
    pub thread: u64,
    pub tool: [u64; TOOL_WORDS],
    /// Keeps an access's address while its check takes it apart.
    pub run_address: u64,
    /// That of a masked access, on its way through the tool's routine.
    pub size: u64,
    /// The missed checks before the next is sampled.
    pub countdown: i32,
    pub has_runs: bool,
    /// Set by `pause`.
    pub spun: u32,
}

/// A synchronous signal, as the host's handler saw it.
#[derive(Clone, Copy)]
pub(crate) struct HostFault {
    pub info: [u64; 16],
    pub rip: u64,
    pub r11: u64,
    pub error: u64,
    pub trap: u64,
    pub cr2: u64,
}

/// What signal handlers and other threads write behind the thread's back.
#[repr(C)]
pub(crate) struct Mailbox {
    /// Branches left before the thread next enters the engine. Negative means now.
    pub budget: AtomicI32,
    /// A signal that is caught and not yet delivered. While it is set the host blocks all others.
    pub pending: AtomicU32,
    pub info: UnsafeCell<[u64; 16]>,
    /// Fault signals that were sent, not raised, at a time when they could not be taken.
    pub held: AtomicU64,
    /// The guest's signal mask.
    pub mask: AtomicU64,
    pub fault: UnsafeCell<HostFault>,
    /// The lowest and the highest address of the shadow stack.
    pub shadow_limits: [AtomicU64; 2],
}

#[repr(C)]
pub(crate) struct Local {
    pub cpu: Cpu,
    pub mailbox: Mailbox,
    run_ends: [AtomicU64; runs::SLOTS],
}

global_asm!(
    ".pushsection .tbss,\"awT\",@nobits",
    ".balign 64",
    ".globl unsnarl_local",
    ".hidden unsnarl_local",
    "unsnarl_local: .zero {size}",
    ".popsection",
    size = const size_of::<Local>(),
);

/// The offset of [`Local`] from `fs`.
fn local_offset() -> i64 {
    let offset;
    // SAFETY: loads a link-time constant.
    unsafe {
        asm!("movq $unsnarl_local@tpoff, {}", out(reg) offset, options(att_syntax, pure, nomem, nostack));
    }
    offset
}

fn local() -> *mut Local {
    let thread_pointer: i64;
    // SAFETY: the x86-64 TLS ABI keeps the thread pointer at `fs:0`.
    unsafe { asm!("mov {}, fs:0", out(reg) thread_pointer, options(readonly, nostack, preserves_flags)) };
    (thread_pointer + local_offset()) as *mut Local
}

/// This thread's mailbox. The reference is good until the host thread ends.
pub(crate) fn mailbox() -> &'static Mailbox {
    // SAFETY: zeros are a valid `Mailbox`, and it is only ever shared.
    unsafe { &(*local()).mailbox }
}

/// See [`crate::runs`]. The reference is good until the host thread ends.
pub(crate) fn run_ends() -> &'static [AtomicU64; runs::SLOTS] {
    // SAFETY: as for the mailbox.
    unsafe { &(*local()).run_ends }
}

pub(crate) fn run_end_slot(slot: runs::Slot) -> AsmMemoryOperand {
    operand(offset_of!(Local, run_ends) + slot.0 as usize * 8)
}

/// This thread's registers.
///
/// # Safety
/// At most one of the references returned on a thread may be in use at a time.
pub(crate) unsafe fn claim() -> &'static mut Cpu {
    // SAFETY: zeros are a valid `Cpu`, and the caller promises that it is unaliased.
    let cpu = unsafe { &mut (*local()).cpu };
    cpu.own_address = &raw const *cpu as u64;
    cpu
}

/// The operand for the byte at `offset` in the running thread's [`Local`].
pub(crate) fn operand(offset: usize) -> AsmMemoryOperand {
    ptr(local_offset() + offset as i64).fs()
}

/// The operand for a field of the running thread's [`Cpu`].
macro_rules! slot {
    ($field:ident) => {
        $crate::cpu::operand(std::mem::offset_of!($crate::cpu::Local, cpu.$field))
    };
}
pub(crate) use slot;

pub(crate) fn budget_slot() -> AsmMemoryOperand {
    operand(offset_of!(Local, mailbox.budget))
}

/// Where the guest's value of a general register lives.
pub(crate) fn home(register: Register) -> AsmMemoryOperand {
    operand(offset_of!(Local, cpu.gpr) + register.number() * 8)
}

/// The operand by which emitted code reads one of [`crate::Tool::words`].
pub fn tool_word(index: usize) -> AsmMemoryOperand {
    assert!(index < TOOL_WORDS);
    operand(offset_of!(Local, cpu.tool) + index * 8)
}

impl Cpu {
    /// A function's integer arguments.
    #[inline(always)]
    pub(crate) fn arguments(&self) -> [u64; 6] {
        // SAFETY: an ordinary read. Volatile keeps the compiler from loading two at once, which is slow
        // just after the gate has stored each alone.
        let read = |number: usize| unsafe { (&raw const self.gpr[number]).read_volatile() };
        [read(RDI), read(RSI), read(RDX), read(RCX), read(8), read(9)]
    }

    /// Takes the flags that a program may set. Single-stepping would step through our own code.
    pub(crate) fn set_flags(&mut self, flags: u64) {
        const USER_FLAGS: u64 = 0x4_0cd5;
        self.rflags = self.rflags & !USER_FLAGS | flags & USER_FLAGS;
    }
}
