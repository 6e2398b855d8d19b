//! The one door through which a tool sees the guest.
//!
//! Invariant: every method that takes a thread runs on that thread, with its permit, unless
//! it takes them all. Under
//! [`crate::Schedule::Fair`] no two of them overlap, but a tool must not count on that.
//!
//! The methods that take a [`Guest`] in mid-block (`access`, `exchanged`, `enter`, `leave`) run with the
//! guest's AVX state live: see [`crate::with_vector_state_saved`].

use std::ffi::OsString;
use std::ops::Range;
use std::path::Path;

use iced_x86::code_asm::{AsmMemoryOperand, CodeAssembler, CodeLabel};
use iced_x86::{IcedError, Instruction};

use crate::cache::Arena;
use crate::cpu::{TOOL_WORDS, slot};
use crate::gate::{CodeAddr, Stubs};
use crate::regions::Attributes;
use crate::syscall::table::Syscall;
use crate::{Guest, GuestAddr};

/// The main thread is 1, and the others count up in order of creation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ThreadId(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AccessKind {
    Read,
    /// Also an instruction that reads and then writes.
    Write,
}

/// How an instruction names the memory that it accesses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Constant {
        address: GuestAddr,
        mutable: bool,
    },
    /// Relative to `rsp`, or to `rbp`, which may or may not be a frame pointer.
    Stack {
        from_rbp: bool,
        offset: i64,
        indexed: bool,
    },
    /// Relative to `fs`. The offset is known when no register is added.
    ThreadLocal {
        offset: Option<i64>,
    },
    Computed,
}

/// An access, as the translator sees it. The implicit ones of `push`, `pop`, `call` and `ret` are left out.
pub struct Operand<'a> {
    pub kind: AccessKind,
    /// Zero when only running it tells, as with masked and string instructions.
    pub size: u16,
    pub place: Place,
    /// It has a `lock` prefix, or is an `xchg`.
    pub locked: bool,
    /// The instruction, then what follows it in the block.
    pub code: &'a [Instruction],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Watch {
    No,
    /// Through [`Tool::emit_check`] where the size is known. A `mergeable` access may go unseen next to
    /// another of the same bytes, if that one is a write or both are reads.
    Inline {
        tag: u32,
        mergeable: bool,
        /// It may come late, in a [`Run`].
        deferrable: bool,
    },
    /// By calling one of the tool's [`Routines`] each time, with the size in `r15`. No other check is moved past it.
    Routine {
        tag: u32,
        routine: CodeAddr,
    },
    /// By calling [`Tool::access`] each time. No other check is moved past it.
    Call {
        tag: u32,
    },
}

/// An access that is about to happen.
#[derive(Clone, Copy, Debug)]
pub struct Access {
    pub kind: AccessKind,
    pub address: GuestAddr,
    pub size: u64,
    pub tag: u32,
}

/// Accesses that one instruction has made since the thread's last event, a fixed distance apart.
#[derive(Clone, Copy, Debug)]
pub struct Run {
    /// The one at the lowest address.
    pub first: Access,
    pub stride: u64,
    pub count: u64,
}

/// An access of a [`Run`] that has to go to [`Tool::access`], once all the thread's runs are swept.
#[derive(Clone, Copy, Debug)]
pub struct Leftover {
    pub address: GuestAddr,
    /// It goes before those that cannot order anything.
    pub may_order: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hook {
    pub tag: u32,
    /// Nothing that the function or its callees do is checked or hooked.
    pub opaque: bool,
    /// Call [`Tool::leave`] when it ends.
    pub leave: bool,
    /// One of the tool's [`Routines`] to call at its entry, which leads to [`Tool::enter`] only if need be.
    pub routine: Option<CodeAddr>,
}

/// One call of a hooked function.
#[derive(Clone, Copy, Debug)]
pub struct Call {
    pub tag: u32,
    pub args: [u64; 6],
    /// The tool's to set in [`Tool::enter`].
    pub note: u64,
}

pub struct NewThread {
    pub id: ThreadId,
    pub kernel_id: u32,
    pub stack_pointer: GuestAddr,
    /// Known when the thread was made by `clone3`, and for the main thread.
    pub stack_bottom: Option<GuestAddr>,
    pub thread_pointer: GuestAddr,
    /// The word that is cleared when the thread has ended.
    pub exit_word: GuestAddr,
}

pub struct Mapping<'a> {
    pub range: Range<GuestAddr>,
    pub attributes: Attributes,
    /// The file and the offset in it, for executable mappings only.
    pub code_file: Option<(&'a Path, u64)>,
}

#[derive(Clone, Copy)]
pub struct SystemCall {
    pub number: u64,
    pub args: [u64; 6],
    pub row: Option<&'static Syscall>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Exit(i32),
    /// `crashed` says that the thread brought it on itself, by a fault or by `abort`.
    Signal {
        number: i32,
        address: Option<GuestAddr>,
        crashed: bool,
    },
    /// The process replaces itself with a program that runs natively, and does not come back.
    Native,
    /// The tool asked for it, through [`Guest::end_process`].
    Stopped,
    /// The time that [`crate::Launch::limit_time`] gave has run out. The status is not the tool's to choose.
    TimedOut,
}

/// Something that the engine could not do in full.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Shortfall {
    UnknownSyscall(u64),
    RanNatively(OsString),
    /// A request that we cannot carry out, and failed.
    Refused(&'static str),
    StacksCutShort,
}

/// Lets a tool put routines of its own in the code cache.
///
/// A routine is called on the host stack, with its access's payload at `[rsp + 8]`. It may change
/// `r11`, `r15` and the arithmetic flags, and must not fault. It ends with `ret`, or with a jump to
/// [`Routines::access`], with the stack as it came and the address in `r11`.
pub struct Routines<'a> {
    pub(crate) arena: &'a mut Arena,
    pub(crate) stubs: &'a Stubs,
}

impl Routines<'_> {
    pub fn add(
        &mut self,
        name: &str,
        emit: impl FnOnce(&mut CodeAssembler) -> Result<(), IcedError>,
    ) -> Result<CodeAddr, IcedError> {
        self.arena.add_routine(name, emit)
    }

    /// Leads to [`Tool::access`].
    pub fn access(&self) -> CodeAddr {
        self.stubs.light_gate
    }

    /// A 32-bit count that a routine for missed checks lowers by one. While that makes it negative the routine
    /// goes to [`Routines::access`], so that the engine can see which instructions would do better in runs.
    pub fn countdown(&self) -> AsmMemoryOperand {
        slot!(countdown)
    }

    /// A byte that is not zero while the thread has accesses that the tool has yet to hear of.
    pub fn has_runs(&self) -> AsmMemoryOperand {
        slot!(has_runs)
    }

    /// A routine that turns the payload in `eax` into a [`crate::StackId`], or into zero if only
    /// [`Guest::stack`] can tell. It clobbers `rcx`, `rdx` and the flags.
    pub fn stack(&self) -> CodeAddr {
        self.stubs.context
    }
}

#[expect(unused_variables)]
pub trait Tool: Sync + 'static {
    /// Per-thread state. The engine stores it, and lends it back with each event.
    type Thread: Send;

    fn spawn(&self, parent: Option<(&mut Self::Thread, &mut Guest)>, child: &NewThread) -> Self::Thread;

    /// A thread ends while the process goes on. Nothing has yet been told of its end.
    fn exit(&self, thread: &mut Self::Thread, guest: &mut Guest) {}

    /// A signal or the time limit is ending the process, and these are all its threads, each where it stopped.
    fn last_look(&self, ending: Ending, threads: &mut [(&mut Self::Thread, Guest)]) {}

    /// The process ends, and every other thread is stopped. Returns the status for an exit.
    fn finish(&self, thread: &mut Self::Thread, ending: Ending, guest: &mut Guest) -> i32 {
        if let Ending::Exit(status) = ending { status } else { 1 }
    }

    /// The thread is about to make a child process, and every other thread is stopped.
    fn forking(&self, thread: &mut Self::Thread) {}

    /// This thread is all that is left in a new child process.
    fn forked(&self, thread: &mut Self::Thread) {}

    /// What the engine that runs the next program must be told, or `None` to run that natively.
    fn handover(&self, thread: &mut Self::Thread, program: &Path) -> Option<OsString>;

    /// A child that shares this memory, as after `vfork`, starts or has gone.
    fn lend_memory(&self, thread: &mut Self::Thread, lent: bool) {}

    /// The thread goes on after a time in which others may have run.
    fn resume(&self, thread: &mut Self::Thread) {}

    /// Every other thread is stopped, as [`Guest::request_pause`] asked.
    fn paused(&self, thread: &mut Self::Thread) {}

    /// The thread is about to sleep on a futex with no time-out.
    fn blocking(&self, thread: &mut Self::Thread, word: GuestAddr, guest: &mut Guest) {}

    /// Every thread has slept on a futex with no time-out for a while. Only a signal can wake one:
    /// `expects_signal` says whether the guest has a handler or a timer.
    fn stalled(&self, thread: &mut Self::Thread, expects_signal: bool, guest: &mut Guest) {}

    /// The guest's handler for a signal that was sent to it is about to run.
    fn signalled(&self, thread: &mut Self::Thread, number: i32, guest: &mut Guest) {}

    fn shortfall(&self, shortfall: Shortfall) {}

    fn mapped(&self, thread: &mut Self::Thread, mapping: &Mapping, guest: &mut Guest) {}

    /// The range is about to be unmapped, or to lose its contents.
    fn unmapped(&self, thread: &mut Self::Thread, range: Range<GuestAddr>, guest: &mut Guest) {}

    /// Copied to [`crate::tool_word`] after every event.
    fn words(thread: &Self::Thread) -> [u64; TOOL_WORDS] {
        [0; TOOL_WORDS]
    }

    /// The words as emitted code has left them, before every event.
    fn take_words(thread: &mut Self::Thread, words: &[u64; TOOL_WORDS]) {}

    fn emit_routines(&mut self, routines: &mut Routines) -> Result<(), IcedError> {
        Ok(())
    }

    /// Whether [`Tool::watch`] is to be asked at all. A change in `spawn` empties the code cache.
    fn watches_memory(&self) -> bool {
        false
    }

    fn watch(&self, operand: &Operand) -> Watch {
        Watch::No
    }

    /// Emits the fast test for an access whose address is in `r11`. It may change `r10`, `r11`, `r15`
    /// and the arithmetic flags. It jumps to `miss`, as does any fault in it, to have the returned
    /// routine called with `r11` and `r15` as they then are.
    fn emit_check(
        &self,
        asm: &mut CodeAssembler,
        kind: AccessKind,
        size: u16,
        tag: u32,
        miss: CodeLabel,
    ) -> Result<Option<CodeAddr>, IcedError> {
        asm.jmp(miss).map(|()| None)
    }

    /// One of the tool's [`Routines`] for an access of `r15` bytes at `r11`.
    fn range_routine(&self, kind: AccessKind) -> Option<CodeAddr> {
        None
    }

    fn has_second_check(&self, kind: AccessKind, size: u16) -> bool {
        false
    }

    /// Emits a further test, out of line, on the terms of [`Tool::emit_check`]. It jumps to `hit`, or falls
    /// through to have the routine called.
    fn emit_second_check(
        &self,
        asm: &mut CodeAssembler,
        kind: AccessKind,
        size: u16,
        hit: CodeLabel,
    ) -> Result<(), IcedError> {
        Ok(())
    }

    /// Called only for an access that emitted code could not clear.
    fn access(&self, thread: &mut Self::Thread, access: Access, guest: &mut Guest) {}

    /// Whether [`Tool::exchanged`] is to follow this `xchg` or `cmpxchg` of memory.
    fn follows_exchange(&self, instruction: &Instruction) -> bool {
        false
    }

    /// Such an instruction has just run, and left what it found in a register.
    fn exchanged(&self, thread: &mut Self::Thread, guest: &mut Guest) {}

    fn sweep(&self, thread: &mut Self::Thread, run: Run, guest: &mut Guest) -> Vec<Leftover> {
        Vec::new()
    }

    /// Whether the code at `pc` is known to follow the C ABI, and so leaves no flags for a callee.
    fn follows_abi(&self, pc: GuestAddr) -> bool {
        false
    }

    /// A name for the code at `pc`, for a profile of the engine itself.
    fn describe(&self, pc: GuestAddr) -> Option<String> {
        None
    }

    /// A name for the tag of a hook or an access, for the same purpose.
    fn label(&self, tag: u32, is_hook: bool) -> String {
        tag.to_string()
    }

    /// The tool's own lines for such a profile.
    fn figures(&self) -> Vec<(&'static str, u64)> {
        Vec::new()
    }

    fn hook(&self, pc: GuestAddr) -> Option<Hook> {
        None
    }

    fn enter(&self, thread: &mut Self::Thread, call: &mut Call, guest: &mut Guest) {}

    /// The result is `None` if the function was left by an exception, `longjmp` or cancellation.
    fn leave(&self, thread: &mut Self::Thread, call: &Call, result: Option<u64>, guest: &mut Guest) {}

    fn before_syscall(&self, thread: &mut Self::Thread, call: &SystemCall, guest: &mut Guest) {}

    fn after_syscall(&self, thread: &mut Self::Thread, call: &SystemCall, result: i64, guest: &mut Guest) {}

    /// A request code and its arguments. `None` leaves the guest its default answer.
    fn client_request(&self, thread: &mut Self::Thread, request: [u64; 6], guest: &mut Guest) -> Option<u64> {
        None
    }
}
