//! The least host that can run the emitted check.
//!
//! Invariant: every run checks the registers that `unsnarl_race::emit` promises to keep.
//! Gives up: faults, so an address must have shadow already.

use iced_x86::code_asm::*;
use iced_x86::{BlockEncoderOptions, IcedError};
use std::mem::offset_of;
use unsnarl_race::emit::{Emitter, Host, Operation, WORDS, Width};
use unsnarl_race::{Access, Context, Kind, Layout, Races, Thread};

const KINDS: [Kind; 2] = [Kind::Read, Kind::Write];
const WIDEST: usize = 64;
const KEPT: [AsmRegister64; 12] = [rax, rcx, rdx, rbx, rbp, rsi, rdi, r8, r9, r12, r13, r14];
const CALLEE_SAVED: [AsmRegister64; 6] = [rbx, rbp, r12, r13, r14, r15];
#[rustfmt::skip]
const VECTORS: [AsmRegisterXmm; 16] =
    [xmm0, xmm1, xmm2, xmm3, xmm4, xmm5, xmm6, xmm7, xmm8, xmm9, xmm10, xmm11, xmm12, xmm13, xmm14, xmm15];
const LENGTH: usize = 1 << 18;
const CODE: usize = 4096;

/// How far an access had to go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Path {
    Inline,
    Routine,
    Rust,
}

/// What the test and the code tell each other, at the start of the mapping.
#[repr(C)]
#[derive(Clone, Copy, Default)]
struct Data {
    words: [u64; WORDS],
    countdown: u64,
    busy: u64,
    size: u64,
    entry: u64,
    address: u64,
    word: u64,
    path: u64,
    address_for_rust: u64,
    word_for_rust: u64,
    r10_around_routine: [u64; 2],
    kept: [u64; KEPT.len()],
    vectors: [[u64; 2]; VECTORS.len()],
}

macro_rules! field {
    ($machine:expr, $name:ident) => {
        field!($machine, $name, 0)
    };
    ($machine:expr, $name:ident, $word:expr) => {
        ptr($machine.start + (offset_of!(Data, $name) + $word * 8) as u64)
    };
}

pub struct Machine {
    start: u64,
    next: u64,
    trampoline: u64,
    /// By kind, then by size less one.
    entries: Vec<Vec<u64>>,
    /// By [`Operation`].
    leased: Vec<u64>,
}

impl Machine {
    pub fn new(races: &Races, objects: Layout) -> Self {
        let protection = libc::PROT_READ | libc::PROT_WRITE | libc::PROT_EXEC;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_32BIT;
        // SAFETY: a new anonymous mapping at an address of the kernel's choice disturbs nothing.
        let start = unsafe { libc::mmap(std::ptr::null_mut(), LENGTH, protection, flags, -1, 0) };
        assert_ne!(start, libc::MAP_FAILED);
        let start = start as u64;
        let mut machine =
            Self { start, next: start + CODE as u64, trampoline: 0, entries: Vec::new(), leased: Vec::new() };
        machine.trampoline = machine.add(Self::trampoline);
        let host = Host {
            words: std::array::from_fn(|index| field!(machine, words, index)),
            countdown: field!(machine, countdown),
            busy: field!(machine, busy),
            context: machine.add(Self::context),
            slow_path: machine.add(Self::slow_path),
        };
        let emitter = races.emitter(host);
        machine.entries = KINDS.iter().map(|&kind| machine.add_checks(&emitter, kind)).collect();
        machine.leased =
            Operation::ALL.map(|operation| machine.add_leased(&emitter, objects, operation)).into();
        machine
    }

    fn add_leased(&mut self, emitter: &Emitter, objects: Layout, operation: Operation) -> u64 {
        let routine = self.add(|_, asm| emitter.leased(asm, objects, operation));
        self.add(|machine, asm| {
            asm.mov(r15, field!(machine, size))?;
            machine.call(asm, routine)
        })
    }

    fn call(&self, asm: &mut CodeAssembler, routine: u64) -> Result<(), IcedError> {
        asm.mov(qword_ptr(field!(self, path)), Path::Routine as i32)?;
        asm.mov(field!(self, r10_around_routine, 0), r10)?;
        asm.push(qword_ptr(field!(self, word)))?;
        asm.call(routine)?;
        asm.add(rsp, 8)?;
        asm.mov(field!(self, r10_around_routine, 1), r10)?;
        asm.ret()
    }

    fn add(&mut self, emit: impl FnOnce(&Self, &mut CodeAssembler) -> Result<(), IcedError>) -> u64 {
        let mut asm = CodeAssembler::new(64).unwrap();
        emit(self, &mut asm).unwrap();
        let code = asm.assemble_options(self.next, BlockEncoderOptions::NONE).unwrap().inner.code_buffer;
        let end = self.next + code.len() as u64;
        assert!(end <= self.start + LENGTH as u64);
        // SAFETY: within the mapping, where nothing has been put yet.
        unsafe { std::ptr::copy_nonoverlapping(code.as_ptr(), self.next as *mut u8, code.len()) };
        std::mem::replace(&mut self.next, end)
    }

    fn add_checks(&mut self, emitter: &Emitter, kind: Kind) -> Vec<u64> {
        let any = self.add(|_, asm| emitter.routine(asm, kind, Width::Any, 0));
        let routines = Width::ALL.map(|width| match width {
            Width::Any => any,
            _ => self.add(|_, asm| emitter.routine(asm, kind, width, any)),
        });
        let check = |size| {
            self.add(|machine, asm| {
                let (mut hit, mut miss) = (asm.create_label(), asm.create_label());
                emitter.inline(asm, kind, size, miss)?;
                asm.set_label(&mut hit)?;
                asm.ret()?;
                asm.set_label(&mut miss)?;
                if emitter.has_second_test(kind, size) {
                    emitter.second_test(asm, size, hit)?;
                }
                machine.call(asm, routines[Width::of(size) as usize])
            })
        };
        (1..=WIDEST as u16).map(check).collect()
    }

    /// A C function that runs `entry` with the registers in [`Data`], and puts them back there.
    fn trampoline(&self, asm: &mut CodeAssembler) -> Result<(), IcedError> {
        CALLEE_SAVED.iter().try_for_each(|&register| asm.push(register))?;
        (0..KEPT.len()).try_for_each(|at| asm.mov(KEPT[at], field!(self, kept, at)))?;
        (0..VECTORS.len()).try_for_each(|at| asm.movups(VECTORS[at], field!(self, vectors, at * 2)))?;
        asm.mov(r11, field!(self, address))?;
        asm.mov(r10, rax)?;
        asm.mov(r15, rcx)?;
        asm.call(qword_ptr(field!(self, entry)))?;
        (0..KEPT.len()).try_for_each(|at| asm.mov(field!(self, kept, at), KEPT[at]))?;
        (0..VECTORS.len()).try_for_each(|at| asm.movups(field!(self, vectors, at * 2), VECTORS[at]))?;
        CALLEE_SAVED.iter().rev().try_for_each(|&register| asm.pop(register))?;
        asm.ret()
    }

    /// An access's word is its context. This clobbers all that it may.
    fn context(&self, asm: &mut CodeAssembler) -> Result<(), IcedError> {
        asm.mov(rcx, -1i64)?;
        asm.or(rdx, rcx)?;
        asm.ret()
    }

    fn slow_path(&self, asm: &mut CodeAssembler) -> Result<(), IcedError> {
        asm.mov(qword_ptr(field!(self, path)), Path::Rust as i32)?;
        asm.mov(field!(self, address_for_rust), r11)?;
        asm.mov(r11, rsp + 8)?;
        asm.mov(field!(self, word_for_rust), r11)?;
        asm.ret()
    }

    /// With no context, the host's routine says that it does not know.
    pub fn check(&mut self, thread: &mut Thread, access: Access, context: Option<Context>) -> Path {
        let (entry, words) = (
            self.entries[usize::from(access.kind == Kind::Write)][access.size as usize - 1],
            thread.words(false),
        );
        let path = self.run(entry, thread, access, context);
        assert_eq!(thread.words(false), words);
        path
    }

    pub fn atomic(
        &mut self,
        thread: &mut Thread,
        operation: Operation,
        access: Access,
        context: Context,
    ) -> Path {
        self.run(self.leased[operation as usize], thread, access, Some(context))
    }

    fn run(&mut self, entry: u64, thread: &mut Thread, access: Access, context: Option<Context>) -> Path {
        let poison = |index: usize| (access.address + index as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let before = Data {
            words: thread.words(false),
            entry,
            countdown: 100,
            size: access.size,
            address: access.address,
            word: context.map_or(0, |context| context.0.into()),
            kept: std::array::from_fn(poison),
            vectors: std::array::from_fn(|index| [poison(20 + index), poison(40 + index)]),
            ..Data::default()
        };
        let data = self.start as *mut Data;
        // SAFETY: the data is ours, and the trampoline follows the C convention. The code under test
        // touches only the detector's memory, which outlives the machine.
        let after = unsafe {
            data.write(before);
            std::mem::transmute::<u64, extern "C" fn()>(self.trampoline)();
            data.read()
        };
        assert_eq!((after.kept, after.vectors), (before.kept, before.vectors));
        thread.catch_up(&after.words);
        assert_eq!(thread.words(false), after.words);
        assert_eq!(after.r10_around_routine[0], after.r10_around_routine[1], "a routine changed r10");
        let path = [Path::Inline, Path::Routine, Path::Rust][after.path as usize];
        if path == Path::Rust {
            assert_eq!((after.address_for_rust, after.word_for_rust), (access.address, before.word));
        }
        path
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and no code in it is running.
        unsafe { libc::munmap(self.start as _, LENGTH) };
    }
}
