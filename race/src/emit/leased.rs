//! An atomic operation under a [`crate::Lease`], as a routine.
//!
//! In: the address in `r11`, and the size in `r15`. Changes nothing on a path to Rust.

use std::mem::offset_of;

use iced_x86::code_asm::*;

use super::granule::bind;
use super::{Emitted, Emitter, IGNORED, MEMORY, PATTERN, pop_all, push_all};
use crate::lease::{Lease, Note};
use crate::objects::{FAN_BIT, Layout};
use crate::record::{BYTES_SHIFT, Kind, SHORT_TICK};
use crate::shadow::{CHUNK_BITS, TO_OBJECTS};
use crate::thread::CLOCK;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Load,
    Store,
    Update,
}

impl Operation {
    pub const ALL: [Self; 3] = [Self::Load, Self::Store, Self::Update];
}

const SAVED: [AsmRegister64; 4] = [rax, rcx, rdx, rsi];

/// `rcx` is the thread's memory.
fn note(note: Note) -> AsmMemoryOperand {
    rcx + note as i32 * 8
}

fn latest(lease: AsmRegister64, kind: Kind) -> AsmMemoryOperand {
    lease + (offset_of!(Lease, latest) + kind as usize * 8) as i32
}

impl Emitter {
    pub fn leased(&self, asm: &mut CodeAssembler, objects: Layout, operation: Operation) -> Emitted {
        let (mut rust, pattern) = (asm.create_label(), self.host.words[PATTERN]);
        let kind = if operation == Operation::Load { Kind::Read } else { Kind::Write };
        push_all(asm, &SAVED)?;
        asm.movzx(eax, byte_ptr(self.host.busy))?;
        asm.or(eax, self.host.words[IGNORED])?;
        asm.jnz(rust)?;
        self.find_lease(asm, objects, rust)?;
        self.context(asm, SAVED.len(), rust)?;
        asm.mov(edx, pattern)?;
        asm.or(rdx, rax)?;
        asm.mov(rax, r15)?;
        asm.shl(rax, BYTES_SHIFT)?;
        asm.or(rdx, rax)?;

        asm.mov(rcx, self.host.words[MEMORY])?;
        let terms = rsi + offset_of!(Lease, terms) as i32;
        asm.movzx(eax, word_ptr(terms + 2))?;
        asm.cmp(eax, note(Note::Generation))?;
        asm.jne(rust)?;
        asm.cmp(r15b, terms + kind as i32)?;
        asm.ja(rust)?;
        if !self.serial {
            let sure = asm.create_label();
            asm.cmp(dword_ptr(note(Note::UnsureSize)), 0)?;
            asm.je(sure)?;
            asm.mov(rax, note(Note::UnsureLease))?;
            asm.mov(eax, latest(rax, Kind::Read))?;
            unless_own(asm, Note::LoadsSince, rust)?;
            bind(asm, sure)?;
        }
        if kind == Kind::Write {
            let last = self.last_clock.min(u32::MAX / SHORT_TICK) * SHORT_TICK;
            asm.cmp(edx, last)?;
            asm.jae(rust)?;
        }
        self.replace(asm, kind, rust)?;

        asm.mov(note(Note::LatestAddress), r11)?;
        if !self.serial && operation == Operation::Store {
            asm.mov(qword_ptr(note(Note::UnsureSize)), 0)?;
        } else if !self.serial {
            asm.mov(note(Note::UnsureSize), r15)?;
            asm.mov(note(Note::UnsureLease), rsi)?;
        }
        if kind == Kind::Write {
            asm.add(qword_ptr(pattern), SHORT_TICK as i32)?;
            asm.lea(eax, rdx + SHORT_TICK as i32)?;
            asm.and(edx, SHORT_TICK - 1)?;
            asm.mov(rcx + rdx * 2 + CLOCK as i32, eax)?;
        }
        pop_all(asm, &SAVED)?;
        asm.ret()?;
        asm.set_label(&mut rust)?;
        pop_all(asm, &SAVED)?;
        asm.jmp(self.host.slow_path)
    }

    /// Puts the lease of the object at `r11` in `rsi`. Clobbers `rax` and `rdx`.
    fn find_lease(&self, asm: &mut CodeAssembler, objects: Layout, rust: CodeLabel) -> Emitted {
        let numbered = asm.create_label();
        self.find_chunk(asm, rsi, rust)?;
        asm.shl(rax, CHUNK_BITS + 1)?;
        asm.add(rsi, rax)?;
        asm.mov(eax, r11d)?;
        asm.and(eax, (1 << CHUNK_BITS) - 1)?;
        asm.shr(eax, 3)?;
        asm.add(eax, TO_OBJECTS)?;
        asm.mov(eax, rsi + rax * 4)?;
        asm.btr(eax, FAN_BIT)?;
        asm.jnc(numbered)?;
        asm.mov(edx, r11d)?;
        asm.and(edx, 7)?;
        asm.lea(rax, rdx + rax * 8)?;
        asm.mov(rdx, objects.fans)?;
        asm.mov(eax, rdx + rax * 4)?;
        bind(asm, numbered)?;
        asm.test(eax, eax)?;
        asm.jz(rust)?;
        asm.imul_3(rsi, rax, objects.size)?;
        asm.mov(rdx, objects.base + objects.lease as u64)?;
        asm.add(rsi, rdx)?;
        asm.cmp(r11, rsi + (objects.address - objects.lease))?;
        asm.jne(rust)
    }

    /// Stores the record in `rdx` in the lease, if the word there shows that the thread holds it.
    fn replace(&self, asm: &mut CodeAssembler, kind: Kind, rust: CodeLabel) -> Emitted {
        let since = if kind == Kind::Write { Note::StoresSince } else { Note::LoadsSince };
        asm.mov(rax, latest(rsi, kind))?;
        if self.serial {
            unless_own(asm, since, rust)?;
            return asm.mov(latest(rsi, kind), rdx);
        }
        let done = asm.create_label();
        asm.cmp(rax, rdx)?;
        asm.je(done)?;
        asm.cmp(eax, note(since))?;
        asm.jb(rust)?;
        // Flipping the same bits twice compares the slots, and keeps the word.
        asm.xor(rax, rdx)?;
        asm.test(al, SHORT_TICK - 1)?;
        asm.jnz(rust)?;
        asm.xor(rax, rdx)?;
        asm.lock().cmpxchg(latest(rsi, kind), rdx)?;
        asm.jne(rust)?;
        bind(asm, done)
    }
}

/// Tests the epoch in `eax`, which is lost.
fn unless_own(asm: &mut CodeAssembler, since: Note, otherwise: CodeLabel) -> Emitted {
    asm.sub(eax, note(since))?;
    asm.jb(otherwise)?;
    asm.test(al, SHORT_TICK - 1)?;
    asm.jnz(otherwise)
}
