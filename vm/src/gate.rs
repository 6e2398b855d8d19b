//! The only way between the code cache and Rust, and the stubs that all blocks share.
//!
//! Emitted code comes in one of two ways. A *call* returns to where it came from:
//!
//! ```text
//! mov r10, rsp; mov rsp, [host_sp]; push PAYLOAD; call gate; mov rsp, r10
//! ```
//!
//! An *exit* puts the payload in `r11` and a guest address in `r15`, jumps to [`Stubs::exit`], and
//! resumes at [`Cpu::next`]. Only an exit may wait, take a signal or see the cache emptied.
//!
//! Both keep every guest register and flag. A signal at any point here only marks the mailbox.

use std::mem::offset_of;

use iced_x86::IcedError;
use iced_x86::code_asm::*;

use crate::cache::Arena;
use crate::cpu::{Cpu, DIRECTION_FLAG, RSP, slot};
use crate::sites::{Mode, SiteId};
use crate::stacks::Contexts;

/// An address in the code cache.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct CodeAddr(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Reason {
    /// Call. `r11` is the address. This is zero so that a site's payload is also its name in a context.
    Access,
    /// Call. The addresses must be worked out from the registers.
    ComputedAccess,
    /// Call. A hooked function starts.
    Hook,
    /// Call. Point the hardware's `gs` at the guest's `gs` (argument 1) or its `fs` (0).
    Segment,
    /// Exit. A direct branch has no target yet; the argument numbers the link.
    Link,
    /// Exit. Go on at `r15`, in the mode that the argument gives; also the end of a budget.
    Dispatch,
    /// Exit. A `ret` did not match the top frame, or that frame's landing is gone.
    Return,
    /// Exit. The block at `r15` no longer matches the guest's code.
    Stale,
    /// Exit. An instruction loaded the stack pointer.
    StackSwitch,
    Syscall,
    ClientRequest,
    /// Exit. The instruction at the site is carried out in Rust.
    Emulate,
    /// Call, to go on at [`Cpu::next`]. A hooked function returns.
    HookReturn,
    /// Call. The access at `r11` starts a run, in the slot that the argument gives.
    StartRun,
    /// Exit, arranged by the host's signal handler.
    Fault,
}

const REASON_BITS: u32 = 4;
/// A payload has to fit a positive 32-bit immediate.
pub(crate) const ARGUMENT_LIMIT: u32 = 1 << (31 - REASON_BITS);

/// Why emitted code came, and one small argument.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub(crate) struct Payload(pub u32);

impl Payload {
    pub const fn new(reason: Reason, argument: u32) -> Self {
        Self(argument << REASON_BITS | reason as u32)
    }

    pub fn naming(site: SiteId) -> Self {
        Self::new(Reason::Access, site.0)
    }

    #[inline]
    pub fn reason(self) -> Reason {
        use Reason::*;
        match self.0 % (1 << REASON_BITS) {
            0 => Access,
            1 => ComputedAccess,
            2 => Hook,
            3 => Segment,
            4 => Link,
            5 => Dispatch,
            6 => Return,
            7 => Stale,
            8 => StackSwitch,
            9 => Syscall,
            10 => ClientRequest,
            11 => Emulate,
            12 => HookReturn,
            13 => StartRun,
            _ => Fault,
        }
    }

    pub fn argument(self) -> u32 {
        self.0 >> REASON_BITS
    }

    pub fn site(self) -> SiteId {
        SiteId(self.argument())
    }

    pub fn mode(self) -> Mode {
        Mode::from_bit(self.argument().into())
    }
}

/// The length of [`call_prologue`], which precedes every block: calls enter there, jumps after it.
pub(crate) const CALL_PROLOGUE: u64 = 12;

/// Leaves the shadow stack, on which a `call` has just completed a frame, for the guest's in `r10`.
pub(crate) fn call_prologue(asm: &mut CodeAssembler) -> Result<(), IcedError> {
    asm.mov(slot!(shadow_sp), rsp)?;
    asm.mov(rsp, r10)
}

/// Returns to the top frame's landing, with the guest's target in `r15` and its stack pointer in `r10`.
pub(crate) fn shadow_return(asm: &mut CodeAssembler) -> Result<(), IcedError> {
    asm.mov(r10, rsp)?;
    asm.mov(rsp, slot!(shadow_sp))?;
    asm.ret()
}

pub(crate) fn emit_call(
    asm: &mut CodeAssembler,
    routine: CodeAddr,
    payload: Payload,
) -> Result<(), IcedError> {
    asm.mov(r10, rsp)?;
    asm.mov(rsp, slot!(host_sp))?;
    asm.push(payload.0 as i32)?;
    asm.call(routine.0)?;
    asm.mov(rsp, r10)
}

pub(crate) struct Stubs {
    pub gate: CodeAddr,
    /// For a hook, or an access whose address is known.
    /// [`Cpu::gpr`] does not get the registers that Rust preserves.
    pub light_gate: CodeAddr,
    /// Has a call prologue before it.
    pub exit: CodeAddr,
    /// A landing that fits no return address.
    pub wrong_return: CodeAddr,
    /// Calls `r11` on the shadow stack, and comes with [`Reason::HookReturn`] when that returns.
    pub call_hooked: CodeAddr,
    /// Exits with [`Reason::Return`].
    pub stray_return: CodeAddr,
    /// Returns to `r15` through the top frame.
    pub return_again: CodeAddr,
    /// By mode, what the lookup table gives for an address that it lacks. Each has a call prologue.
    pub not_found: [CodeAddr; 2],
    /// See [`Contexts::emit_current`].
    pub context: CodeAddr,
    /// As [`Cpu::next`], makes [`Stubs::run`] return.
    pub leave: CodeAddr,
    enter: CodeAddr,
}

const CALLEE_SAVED: [AsmRegister64; 6] = [rbx, rbp, r12, r13, r14, r15];

impl Stubs {
    pub fn emit(arena: &mut Arena, contexts: &Contexts) -> Result<Self, IcedError> {
        let gate = arena.add_routine("gate", |asm| emit_gate(asm, &GUEST_REGISTERS))?;
        let light_gate = arena.add_routine("light gate", |asm| emit_gate(asm, &CALLER_SAVED))?;
        let through = |asm: &mut CodeAssembler, gate: CodeAddr| {
            asm.mov(rsp, slot!(host_sp))?;
            asm.push(r11)?;
            asm.call(gate.0)?;
            asm.mov(rsp, r10)?;
            asm.jmp(qword_ptr(slot!(next)))
        };
        // The frame stays on the shadow stack: `ret` moved only the hardware's pointer.
        let landing = |asm: &mut CodeAssembler, reason, gate| {
            asm.mov(r11d, Payload::new(reason, 0).0)?;
            through(asm, gate)
        };
        let call_hooked = arena.add_routine("hooked call", |asm| {
            asm.call(r11)?;
            landing(asm, Reason::HookReturn, light_gate)
        })?;
        let tree = arena.add_routine("address of the contexts", |asm| contexts.emit_address(asm))?;
        let after_prologue = |start: CodeAddr| CodeAddr(start.0 + CALL_PROLOGUE);
        let exit = after_prologue(arena.add_routine("exit", |asm| {
            call_prologue(asm)?;
            asm.mov(r10, rsp)?;
            through(asm, gate)
        })?);
        let mut not_found = |mode: Mode| {
            let routine = arena.add_routine("lookup failed", |asm| {
                call_prologue(asm)?;
                asm.mov(r11d, Payload::new(Reason::Dispatch, mode as u32).0)?;
                asm.jmp(exit.0)
            });
            routine.map(after_prologue)
        };
        Ok(Self {
            gate,
            exit,
            not_found: [not_found(Mode::Observed)?, not_found(Mode::Quiet)?],
            light_gate,
            call_hooked,
            wrong_return: arena.add_routine("wrong return", |asm| landing(asm, Reason::Return, gate))?,
            stray_return: arena.add_routine("stray return", |asm| {
                asm.mov(r11d, Payload::new(Reason::Return, 0).0)?;
                asm.jmp(exit.0)
            })?,
            return_again: arena.add_routine("return from hook", shadow_return)?,
            context: arena.add_routine("context", |asm| contexts.emit_current(asm, tree))?,
            enter: arena.add_routine("enter", |asm| {
                CALLEE_SAVED.iter().try_for_each(|&register| asm.push(register))?;
                asm.push(rax)?;
                asm.mov(slot!(host_sp), rsp)?;
                asm.mov(r15, slot!(own_address))?;
                load_guest(asm, &GUEST_REGISTERS)?;
                asm.mov(rsp, r10)?;
                asm.jmp(qword_ptr(slot!(next)))
            })?,
            leave: arena.add_routine("leave", |asm| {
                asm.mov(rsp, slot!(host_sp))?;
                reset_flags(asm)?;
                asm.pop(rax)?;
                CALLEE_SAVED.iter().rev().try_for_each(|&register| asm.pop(register))?;
                asm.ret()
            })?,
        })
    }

    /// Runs the guest from [`Cpu::next`] until that is set to [`Stubs::leave`].
    ///
    /// # Safety
    /// The thread's [`Cpu`] must name a handler and its argument, and no Rust reference to either may
    /// be used until this returns, except by the handler.
    pub unsafe fn run(&self) {
        // SAFETY: `enter` and `leave` together follow the C calling convention.
        unsafe { std::mem::transmute::<u64, extern "C" fn()>(self.enter.0)() }
    }
}

const GUEST_REGISTERS: [AsmRegister64; 12] = [rax, rcx, rdx, rbx, rbp, rsi, rdi, r8, r9, r12, r13, r14];
const CALLER_SAVED: [AsmRegister64; 7] = [rax, rcx, rdx, rsi, rdi, r8, r9];
const XMM: [AsmRegisterXmm; 16] =
    [xmm0, xmm1, xmm2, xmm3, xmm4, xmm5, xmm6, xmm7, xmm8, xmm9, xmm10, xmm11, xmm12, xmm13, xmm14, xmm15];
/// Flags that Rust cannot run under, and that `sahf` cannot restore: trap, direction, alignment check.
const AWKWARD_FLAGS: u32 = 1 << 8 | DIRECTION_FLAG as u32 | 1 << 18;

/// A field of the [`Cpu`] that `r15` points to.
fn field(offset: usize) -> AsmMemoryOperand {
    r15 + offset as i32
}

fn gpr(number: usize) -> AsmMemoryOperand {
    field(offset_of!(Cpu, gpr) + number * 8)
}

fn number(register: AsmRegister64) -> usize {
    iced_x86::Register::from(register).number()
}

fn reset_flags(asm: &mut CodeAssembler) -> Result<(), IcedError> {
    asm.push(2)?;
    asm.popfq()
}

fn emit_gate(asm: &mut CodeAssembler, registers: &[AsmRegister64]) -> Result<(), IcedError> {
    let (mut awkward, mut ordinary) = (asm.create_label(), asm.create_label());
    save_registers(asm, registers)?;
    for (index, register) in XMM.into_iter().enumerate() {
        asm.movaps(field(offset_of!(Cpu, xmm) + index * 16), register)?;
    }
    asm.pushfq()?;
    asm.pop(rax)?;
    asm.mov(field(offset_of!(Cpu, rflags)), rax)?;
    asm.test(eax, AWKWARD_FLAGS)?;
    asm.jnz(awkward)?;
    asm.set_label(&mut ordinary)?;
    call_handler(asm)?;
    load_guest(asm, registers)?;
    asm.ret()?;
    asm.set_label(&mut awkward)?;
    reset_flags(asm)?;
    asm.jmp(ordinary)
}

/// Loads everything from the [`Cpu`] at `r15`, with the guest's stack pointer in `r10`.
fn load_guest(asm: &mut CodeAssembler, registers: &[AsmRegister64]) -> Result<(), IcedError> {
    const OVERFLOW_BIT: u32 = 11;
    let mut ordinary = asm.create_label();
    let mut loaded = asm.create_label();
    for (index, register) in XMM.into_iter().enumerate() {
        asm.movaps(register, field(offset_of!(Cpu, xmm) + index * 16))?;
    }
    asm.mov(rax, field(offset_of!(Cpu, rflags)))?;
    asm.test(eax, AWKWARD_FLAGS)?;
    asm.jz(ordinary)?;
    asm.push(rax)?;
    asm.popfq()?;
    asm.jmp(loaded)?;
    // `popf` is slow. Doubling a lone sign bit sets the overflow flag, and `sahf` sets the rest.
    asm.set_label(&mut ordinary)?;
    asm.mov(ecx, eax)?;
    asm.shl(eax, 8)?;
    asm.shr(ecx, OVERFLOW_BIT)?;
    asm.shl(ecx, 31)?;
    asm.add(ecx, ecx)?;
    asm.sahf()?;
    asm.set_label(&mut loaded)?;
    load_registers(asm, registers)
}

/// Leaves the address of the [`Cpu`] in `r15`.
fn save_registers(asm: &mut CodeAssembler, registers: &[AsmRegister64]) -> Result<(), IcedError> {
    asm.mov(slot!(target), r15)?;
    asm.mov(r15, slot!(own_address))?;
    asm.mov(field(offset_of!(Cpu, address)), r11)?;
    asm.mov(gpr(RSP), r10)?;
    for &register in registers {
        asm.mov(gpr(number(register)), register)?;
    }
    Ok(())
}

fn load_registers(asm: &mut CodeAssembler, registers: &[AsmRegister64]) -> Result<(), IcedError> {
    for &register in registers {
        asm.mov(register, gpr(number(register)))?;
    }
    asm.mov(r10, gpr(RSP))?;
    asm.mov(r11, field(offset_of!(Cpu, address)))?;
    asm.mov(r15, field(offset_of!(Cpu, target)))
}

fn call_handler(asm: &mut CodeAssembler) -> Result<(), IcedError> {
    asm.mov(rdi, field(offset_of!(Cpu, thread)))?;
    asm.mov(esi, rsp + 8)?;
    asm.call(qword_ptr(field(offset_of!(Cpu, handler))))
}
