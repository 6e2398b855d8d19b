//! The emitted check and update of one granule: the twin of `crate::update`, short of making a set. It can
//! repeat a transition to one.
//!
//! In: the cell in `r15`, and the access's bytes, shifted to their place in a record, in `rbx`.
//! Uses `rsi` for the first record of the access's kind, `rdi` for what must go second (or zero), and
//! `rcx` for the thread's memory; clobbers `rax` and `rdx`. Stores nothing on a path to `rust`.

use iced_x86::code_asm::*;

use super::{Emitted, Emitter, MEMORY, PATTERN, Width};
use crate::record::{BYTES_SHIFT, CONTEXT_SHIFT, Kind, MORE_BIT, Record, TAG_SHIFT};
use crate::shadow::{CHUNK_BITS, HAS_SETS, SPAN, TO_FLAGS, TO_SECOND, position};
use crate::thread::{MEMO, MEMO_ENTRIES, TRANSITION_TABLE};
use crate::transitions::{self, BY, FROM, TO, TRANSITIONS};

#[derive(Clone, Copy)]
enum At {
    HasSecond,
    OtherKind,
    OtherUnordered,
    OtherSecond,
    OtherHasSecond,
    OwnKind,
    OwnUnordered,
    SameEpoch,
    Keep,
    Replace,
    Repeat,
    Join,
    Store,
}

pub(super) struct Granule<'a> {
    emitter: &'a Emitter,
    kind: Kind,
    width: Width,
    /// How many words the routine has pushed.
    pushed: usize,
    labels: [CodeLabel; At::Store as usize + 1],
    done: CodeLabel,
    rust: CodeLabel,
}

impl<'a> Granule<'a> {
    pub fn new(
        asm: &mut CodeAssembler,
        emitter: &'a Emitter,
        kind: Kind,
        width: Width,
        pushed: usize,
        [done, rust]: [CodeLabel; 2],
    ) -> Self {
        Self { emitter, kind, width, pushed, labels: std::array::from_fn(|_| asm.create_label()), done, rust }
    }

    fn to(&self, at: At) -> CodeLabel {
        self.labels[at as usize]
    }

    fn here(&self, asm: &mut CodeAssembler, at: At) -> Emitted {
        bind(asm, self.to(at))
    }

    fn first(&self, kind: Kind) -> AsmMemoryOperand {
        r15 + position(kind) as i32 * 8
    }

    fn second(&self, kind: Kind) -> AsmMemoryOperand {
        r15 + (position(kind) as i32 * 8 + TO_SECOND)
    }

    fn epoch(&self) -> AsmMemoryOperand {
        self.emitter.host.words[PATTERN]
    }

    /// Falls through to `done` once the access is recorded.
    pub fn hot(&self, asm: &mut CodeAssembler) -> Emitted {
        asm.mov(rsi, self.first(self.kind))?;
        if self.width == Width::Any {
            self.done_if_covered(asm, rsi, esi)?;
        }
        asm.mov(rcx, self.emitter.host.words[MEMORY])?;
        asm.xor(edi, edi)?;
        asm.bt(rsi, MORE_BIT)?;
        asm.jc(self.to(At::HasSecond))?;

        self.here(asm, At::OtherKind)?;
        asm.mov(rdx, self.first(self.kind.other()))?;
        self.emitter.unless_ordered(asm, edx, self.to(At::OtherUnordered))?;
        self.supersede(asm, self.first(Kind::Read))?;
        self.here(asm, At::OtherSecond)?;
        asm.bt(rdx, MORE_BIT)?;
        asm.jc(self.to(At::OtherHasSecond))?;

        self.here(asm, At::OwnKind)?;
        asm.cmp(esi, self.epoch())?;
        asm.je(self.to(At::SameEpoch))?;
        self.emitter.unless_ordered(asm, esi, self.to(At::OwnUnordered))?;
        if self.width != Width::Eight {
            trim(asm, rsi)?;
            asm.jnz(self.to(At::Keep))?;
        }

        self.here(asm, At::Replace)?;
        self.new_record(asm)?;
        self.here(asm, At::Store)?;
        let alone = asm.create_label();
        asm.test(rdi, rdi)?;
        asm.jz(alone)?;
        asm.mov(self.second(self.kind), rdi)?;
        asm.bts(rax, MORE_BIT)?;
        bind(asm, alone)?;
        asm.mov(self.first(self.kind), rax)
    }

    pub fn cold(&self, asm: &mut CodeAssembler) -> Emitted {
        self.here(asm, At::OtherUnordered)?;
        self.rust_if_overlapping(asm, rdx)?;
        asm.jmp(self.to(At::OtherSecond))?;

        self.here(asm, At::OtherHasSecond)?;
        asm.mov(rdx, self.second(self.kind.other()))?;
        asm.test(rdx, rbx)?;
        asm.jz(self.to(At::OwnKind))?;
        self.emitter.unless_ordered(asm, edx, self.rust)?;
        self.supersede(asm, self.second(Kind::Read))?;
        asm.jmp(self.to(At::OwnKind))?;

        self.here(asm, At::OwnUnordered)?;
        if self.kind == Kind::Write {
            self.rust_if_overlapping(asm, rsi)?;
        }
        self.keep(asm)?;
        self.same_epoch(asm)?;
        self.has_second(asm)?;
        if self.repeats_transitions() { self.transition(asm) } else { Ok(()) }
    }

    /// The loop over granules does not keep the address, which leads to the flags.
    fn repeats_transitions(&self) -> bool {
        self.kind == Kind::Read && self.width != Width::Any
    }

    /// Where to go for a set that only Rust can make.
    fn for_set(&self, at: At) -> CodeLabel {
        if self.repeats_transitions() { self.to(at) } else { self.rust }
    }

    /// [`At::Repeat`] adds this read, which has to be ordered after the cell's writes. At [`At::Join`] it is
    /// in the set already, and the first record has to join it.
    fn transition(&self, asm: &mut CodeAssembler) -> Emitted {
        let [look_up, flagged] = std::array::from_fn(|_| asm.create_label());
        let word = |at: usize| rdx + (TRANSITION_TABLE + at * 8) as i32;
        self.here(asm, At::Join)?;
        asm.xor(eax, eax)?;
        asm.jmp(look_up)?;
        self.here(asm, At::Repeat)?;
        self.new_record(asm)?;
        if matches!(self.width, Width::Four | Width::Eight) {
            asm.bts(rax, MORE_BIT)?;
        }
        asm.mov(rsi, self.first(Kind::Read))?;
        asm.mov(rdi, self.second(Kind::Read))?;
        bind(asm, look_up)?;
        asm.mov(rdx, rdi)?;
        asm.rol(rdx, transitions::ROTATION)?;
        asm.xor(rdx, rsi)?;
        asm.xor(rdx, rax)?;
        asm.mov(rcx, transitions::MULTIPLIER)?;
        asm.imul_2(rdx, rcx)?;
        asm.shr(rdx, 64 - TRANSITIONS.ilog2())?;
        asm.shl(edx, (transitions::WORDS * 8).ilog2())?;
        asm.add(rdx, self.emitter.host.words[MEMORY])?;
        for (register, at) in [(rax, BY), (rsi, FROM), (rdi, FROM + 1)] {
            asm.cmp(register, word(at))?;
            asm.jne(self.rust)?;
        }
        asm.test(edi, (1 << TAG_SHIFT) - 1)?;
        asm.jz(flagged)?;
        self.emitter.find_chunk(asm, rcx, self.rust)?;
        asm.shl(rax, CHUNK_BITS + 1)?;
        asm.add(rcx, rax)?;
        asm.mov(eax, r11d)?;
        asm.and(eax, (1 << CHUNK_BITS) - 1)?;
        asm.shr(eax, SPAN.ilog2())?;
        asm.add(eax, TO_FLAGS)?;
        asm.test(byte_ptr(rcx + rax), u32::from(HAS_SETS))?;
        asm.jz(self.rust)?;
        bind(asm, flagged)?;
        for (place, at) in [(self.second(Kind::Read), TO + 1), (self.first(Kind::Read), TO)] {
            asm.mov(rax, word(at))?;
            asm.mov(place, rax)?;
        }
        asm.jmp(self.done)
    }

    /// A narrow write stands for the older read in `rdx`. Left in `place`, the reads of many epochs would
    /// pile up in a buffer that is used again and again.
    fn supersede(&self, asm: &mut CodeAssembler, place: AsmMemoryOperand) -> Emitted {
        if self.kind == Kind::Read || self.width == Width::Eight {
            return Ok(());
        }
        let kept = asm.create_label();
        asm.test(rdx, rbx)?;
        asm.jz(kept)?;
        asm.cmp(edx, self.epoch())?;
        asm.je(kept)?;
        asm.or(rdx, rbx)?;
        asm.xor(rdx, rbx)?;
        asm.mov(place, rdx)?;
        bind(asm, kept)
    }

    /// The first record still matters, and has to move to second place.
    fn keep(&self, asm: &mut CodeAssembler) -> Emitted {
        let taken = asm.create_label();
        self.here(asm, At::Keep)?;
        asm.btr(rsi, MORE_BIT)?;
        asm.test(rdi, rdi)?;
        asm.jnz(taken)?;
        asm.mov(rdi, rsi)?;
        asm.jmp(self.to(At::Replace))?;
        // Unless all that is left of it is what it claimed for the second.
        bind(asm, taken)?;
        asm.cmp(esi, edi)?;
        asm.jne(self.for_set(At::Repeat))?;
        asm.mov(rax, rdi)?;
        asm.not(rax)?;
        asm.and(rax, rsi)?;
        test_bytes(asm)?;
        asm.jnz(self.for_set(At::Repeat))?;
        asm.jmp(self.to(At::Replace))
    }

    /// The first record is of this epoch, for other bytes.
    fn same_epoch(&self, asm: &mut CodeAssembler) -> Emitted {
        let extend = asm.create_label();
        self.here(asm, At::SameEpoch)?;
        if self.width == Width::Eight {
            return asm.jmp(self.to(At::Replace));
        }
        if !matches!(self.width, Width::One) {
            asm.mov(rdx, rsi)?;
            trim(asm, rdx)?;
            asm.jz(self.to(At::Replace))?;
        }
        if self.width == Width::Four {
            self.new_record(asm)?;
            asm.mov(rdx, rax)?;
            asm.xor(rdx, rsi)?;
            asm.shr(rdx, CONTEXT_SHIFT)?;
            asm.jz(extend)?;
            asm.test(rdi, rdi)?;
            asm.jnz(self.for_set(At::Repeat))?;
            asm.mov(rdi, rax)?;
        }
        bind(asm, extend)?;
        asm.mov(rax, rsi)?;
        asm.or(rax, rbx)?;
        asm.btr(rax, MORE_BIT)?;
        asm.jmp(self.to(At::Store))
    }

    /// Works out what is left of the second record.
    fn has_second(&self, asm: &mut CodeAssembler) -> Emitted {
        let [not_own, stays] = std::array::from_fn(|_| asm.create_label());
        let next = self.to(At::OtherKind);
        self.here(asm, At::HasSecond)?;
        asm.mov(rdi, self.second(self.kind))?;
        asm.cmp(edi, self.epoch())?;
        asm.jne(not_own)?;
        self.done_if_has_bytes(asm, rdi)?;
        asm.jmp(next)?;

        bind(asm, not_own)?;
        self.emitter.unless_ordered(asm, edi, stays)?;
        trim(asm, rdi)?;
        asm.jnz(next)?;
        asm.xor(edi, edi)?;
        asm.jmp(next)?;

        bind(asm, stays)?;
        if self.kind == Kind::Write {
            self.rust_if_overlapping(asm, rdi)?;
            return asm.jmp(next);
        }
        asm.test(edi, (1 << TAG_SHIFT) - 1)?;
        asm.jnz(next)?;
        self.recall(asm)
    }

    /// Looks the set up in the thread's memo.
    fn recall(&self, asm: &mut CodeAssembler) -> Emitted {
        let [unknown, ordinary] = std::array::from_fn(|_| asm.create_label());
        asm.mov(rax, Record::EVERYONE.0)?;
        asm.cmp(rax, rdi)?;
        asm.jne(ordinary)?;
        asm.mov(rax, self.epoch())?;
        asm.bts(rax, MORE_BIT)?;
        if self.emitter.serial {
            asm.mov(self.first(Kind::Read), rax)?;
        } else {
            asm.mov(rcx + MEMO as i32, rdi)?;
            asm.mov(rcx + (MEMO as i32 + 8), rax)?;
        }
        asm.jmp(self.done)?;

        bind(asm, ordinary)?;
        asm.mov(rax, rdi)?;
        asm.shr(rax, CONTEXT_SHIFT - 1)?;
        asm.and(eax, (MEMO_ENTRIES as u32 - 1) * 2)?;
        asm.cmp(rdi, rcx + rax * 8 + MEMO as i32)?;
        asm.jne(unknown)?;
        asm.mov(rdx, rcx + rax * 8 + (MEMO as i32 + 8))?;
        asm.cmp(edx, self.epoch())?;
        asm.jne(unknown)?;
        asm.mov(rax, rdx)?;
        asm.not(rax)?;
        asm.test(rax, rbx)?;
        asm.jnz(unknown)?;
        if self.emitter.serial {
            // One reminder may replace another. A real record has to join the set first.
            asm.mov(rax, rsi)?;
            asm.shr(rax, CONTEXT_SHIFT)?;
            asm.jnz(self.for_set(At::Join))?;
            asm.mov(self.first(Kind::Read), rdx)?;
        }
        asm.jmp(self.done)?;

        // Behind a reminder the set may well have this read, and only Rust can look, or has looked.
        bind(asm, unknown)?;
        asm.mov(rax, rsi)?;
        asm.shr(rax, CONTEXT_SHIFT)?;
        asm.jnz(self.to(At::OtherKind))?;
        asm.mov(rdx, self.first(Kind::Write))?;
        asm.bt(rdx, MORE_BIT)?;
        asm.jc(self.rust)?;
        self.emitter.unless_ordered(asm, edx, self.rust)?;
        asm.jmp(self.for_set(At::Repeat))
    }

    /// Puts this access's record in `rax`. Clobbers `rcx` and `rdx`.
    fn new_record(&self, asm: &mut CodeAssembler) -> Emitted {
        let known = asm.create_label();
        if self.width == Width::Any {
            asm.mov(rax, rbp)?;
            asm.test(rax, rax)?;
            asm.jnz(known)?;
        }
        self.emitter.context(asm, self.pushed, self.rust)?;
        asm.mov(edx, self.epoch())?;
        asm.or(rax, rdx)?;
        if self.width == Width::Any {
            asm.mov(rbp, rax)?;
        }
        bind(asm, known)?;
        asm.or(rax, rbx)
    }

    fn done_if_covered(
        &self,
        asm: &mut CodeAssembler,
        record: AsmRegister64,
        epoch: AsmRegister32,
    ) -> Emitted {
        let another = asm.create_label();
        asm.cmp(epoch, self.epoch())?;
        asm.jne(another)?;
        self.done_if_has_bytes(asm, record)?;
        bind(asm, another)
    }

    fn done_if_has_bytes(&self, asm: &mut CodeAssembler, record: AsmRegister64) -> Emitted {
        asm.mov(rax, record)?;
        asm.not(rax)?;
        asm.test(rax, rbx)?;
        asm.jz(self.done)
    }

    fn rust_if_overlapping(&self, asm: &mut CodeAssembler, record: AsmRegister64) -> Emitted {
        asm.test(record, rbx)?;
        asm.jnz(self.rust)
    }
}

/// An instruction can carry only one label, so each gets an empty one of its own.
pub(super) fn bind(asm: &mut CodeAssembler, mut label: CodeLabel) -> Emitted {
    asm.set_label(&mut label)?;
    asm.zero_bytes()
}

/// Takes the access's bytes out of a record, and sets the zero flag if none are left.
fn trim(asm: &mut CodeAssembler, record: AsmRegister64) -> Emitted {
    asm.mov(rax, rbx)?;
    asm.not(rax)?;
    asm.and(rax, record)?;
    asm.mov(record, rax)?;
    test_bytes(asm)
}

/// Sets the zero flag if the record in `rax`, which is lost, has no bytes.
fn test_bytes(asm: &mut CodeAssembler) -> Emitted {
    asm.shr(rax, BYTES_SHIFT)?;
    asm.test(al, al)
}
