//! The check as machine code: a short test for a repeat, inline at each access, and shared routines
//! for the other race-free cases. Whatever they cannot clear goes to [`Races::access`], untouched.
//!
//! The inline test takes the address in `r11`, and clobbers `r10`, `r11`, `r15` and the flags. A routine
//! is called on a stack of the host's, with the host's word for the access at `[rsp + 8]`; it clobbers
//! `r11`, `r15` and the flags. A signal may come anywhere, since a handler never runs in between.

mod granule;
mod inline;
mod leased;
mod ranges;

use std::sync::atomic::Ordering::Relaxed;

use iced_x86::IcedError;
use iced_x86::code_asm::*;

use crate::Races;
use crate::record::{BYTES_SHIFT, CONTEXT_SHIFT, Kind, MORE_BIT, Record, SLOT_MASKS, Special};
use crate::shadow::{CHUNK_BITS, CHUNKS, position};
use crate::thread::CLOCK;
use granule::Granule;
pub use leased::Operation;
pub use ranges::SHORT_RANGE;

type Emitted = Result<(), IcedError>;

/// What emitted code needs from whoever runs it.
#[derive(Clone, Copy)]
pub struct Host {
    /// Where the running thread's [`crate::Thread::words`] are.
    pub words: [AsmMemoryOperand; WORDS],
    /// A 32-bit count that each routine lowers by one. While it is negative, every access goes to Rust.
    pub countdown: AsmMemoryOperand,
    /// A byte that is not zero while every atomic operation has to go to Rust.
    pub busy: AsmMemoryOperand,
    /// A routine from the access's word in `eax` to its context in `eax`, or zero to leave it to Rust.
    /// It may clobber `rcx`, `rdx` and the flags.
    pub context: u64,
    /// Where a routine jumps, as it was called and with the address in `r11`, to get [`Races::access`] called.
    pub slow_path: u64,
}

pub const WORDS: usize = 3;
/// The record of a whole granule in the present epoch, with no context.
const PATTERN: usize = 0;
const MEMORY: usize = 1;
const IGNORED: usize = 2;

/// The routines, each of which serves the accesses of one kind and class of size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Width {
    One,
    Two,
    Four,
    Eight,
    Sixteen,
    ThirtyTwo,
    SixtyFour,
    /// The size is in `r15`.
    Any,
}

impl Width {
    pub const ALL: [Self; 8] = [
        Self::One,
        Self::Two,
        Self::Four,
        Self::Eight,
        Self::Sixteen,
        Self::ThirtyTwo,
        Self::SixtyFour,
        Self::Any,
    ];

    pub fn of(size: u16) -> Self {
        if size.is_power_of_two() && size <= 64 { Self::ALL[size.ilog2() as usize] } else { Self::Any }
    }

    fn size(self) -> u32 {
        1 << self as u32
    }
}

#[derive(Clone)]
pub struct Emitter {
    host: Host,
    /// The routine for an atomic load, if a load that meets a mark counts as one.
    atomic_load: Option<u64>,
    table: i32,
    masks: i32,
    serial: bool,
    last_clock: u32,
    has_rorx: bool,
}

/// Tables of 256 words, by an address's low byte, for each of the three narrow sizes: first what the
/// inline test compares, then just the bytes.
const MASK_TABLE: usize = 256;
const BYTE_TABLES: usize = 3;
/// After those, the two [`SLOT_MASKS`].
const SLOT_TABLE: usize = 6;

const SAVED: [AsmRegister64; 6] = [rax, rcx, rdx, rbx, rsi, rdi];

impl Races {
    pub fn emitter(&self, host: Host) -> Emitter {
        let masks = self.shadow.masks();
        for (width, low) in (0..BYTE_TABLES).flat_map(|width| (0..MASK_TABLE).map(move |low| (width, low))) {
            let bytes = ((1u64 << (1 << width)) - 1) << (low % 8);
            let fits = bytes <= 0xff;
            // A record has a context or "more", so an access that crosses granules never matches.
            let compared =
                if fits { bytes << BYTES_SHIFT } else { u64::MAX << MORE_BIT } | u64::from(u32::MAX);
            masks[width * MASK_TABLE + low].store(compared, Relaxed);
            masks[(BYTE_TABLES + width) * MASK_TABLE + low]
                .store(if fits { bytes << BYTES_SHIFT } else { 0 }, Relaxed);
        }
        masks[SLOT_TABLE * MASK_TABLE..]
            .iter()
            .zip(SLOT_MASKS)
            .for_each(|(word, mask)| word.store(mask.into(), Relaxed));
        let (table, masks) = (self.shadow.table_address() as i32, masks.as_ptr() as i32);
        Emitter {
            host,
            atomic_load: None,
            table,
            masks,
            serial: self.serial,
            last_clock: self.limits.clock,
            has_rorx: is_x86_feature_detected!("bmi2"),
        }
    }
}

impl Emitter {
    /// An emitter of routines for loads that are atomic if their location is. `routine` is for [`Operation::Load`].
    pub fn with_atomic_load(&self, routine: u64) -> Self {
        Self { atomic_load: Some(routine), ..self.clone() }
    }

    fn mask_table(&self, index: usize) -> i32 {
        self.masks + (index * MASK_TABLE * 8) as i32
    }

    /// `any` is the routine of this kind for [`Width::Any`], which the others need and so comes first.
    pub fn routine(&self, asm: &mut CodeAssembler, kind: Kind, width: Width, any: u64) -> Emitted {
        if width.size() < 8 {
            asm.mov(r11b, r15b)?;
        }
        if width != Width::Any {
            asm.sub(dword_ptr(self.host.countdown), 1)?;
            asm.js(self.host.slow_path)?;
        }
        match width {
            Width::Any => self.looping(asm, kind),
            Width::Eight => {
                self.whole_granules(asm, kind, 1)?;
                self.single(asm, kind, width, any)
            }
            Width::Sixteen | Width::ThirtyTwo | Width::SixtyFour => {
                self.whole_granules(asm, kind, width.size() as i32 / 8)?;
                asm.mov(r15d, width.size())?;
                asm.jmp(any)
            }
            _ => self.single(asm, kind, width, any),
        }
    }

    /// Puts the cell of the address in `r11` in `r15`. Clobbers `rax`.
    fn find_cell(&self, asm: &mut CodeAssembler, kind: Kind, rust: CodeLabel) -> Emitted {
        asm.test(byte_ptr(self.host.words[IGNORED]), 1 << kind as u32)?;
        asm.jnz(rust)?;
        self.find_chunk(asm, r15, rust)?;
        asm.mov(rax, r11)?;
        asm.and(rax, -8)?;
        asm.lea(r15, r15 + rax * 2)
    }

    /// Loads the table's entry for the address in `r11`. Clobbers `rax`.
    fn find_chunk(&self, asm: &mut CodeAssembler, entry: AsmRegister64, rust: CodeLabel) -> Emitted {
        asm.mov(rax, r11)?;
        asm.shr(rax, CHUNK_BITS)?;
        asm.cmp(rax, CHUNKS as i32)?;
        asm.jae(rust)?;
        asm.mov(entry, rax * 8 + self.table)?;
        asm.test(entry, entry)?;
        asm.jz(rust)
    }

    /// The commonest case, with the fewest registers: an aligned access replaces records that are alone
    /// in their cells, and ordered before it. Falls through for any other.
    fn whole_granules(&self, asm: &mut CodeAssembler, kind: Kind, count: i32) -> Emitted {
        let [mut restore, general] = std::array::from_fn(|_| asm.create_label());
        let saved = &SAVED[..3];
        asm.test(r11b, 7)?;
        asm.jnz(general)?;
        push_all(asm, saved)?;
        if count > 1 {
            asm.lea(eax, r11 + (count - 1) * 8)?;
            asm.xor(eax, r11d)?;
            asm.test(eax, 1 << CHUNK_BITS)?;
            asm.jnz(restore)?;
        }
        self.find_cell(asm, kind, restore)?;
        asm.mov(rcx, self.host.words[MEMORY])?;
        for record in 0..count * 2 {
            asm.mov(rdx, r15 + record * 8)?;
            asm.bt(rdx, MORE_BIT)?;
            asm.jc(restore)?;
            self.unless_ordered(asm, edx, restore)?;
        }
        self.context(asm, saved.len(), restore)?;
        asm.or(rax, self.host.words[PATTERN])?;
        for cell in 0..count {
            asm.mov(r15 + (cell * 16 + position(kind) as i32 * 8), rax)?;
        }
        pop_all(asm, saved)?;
        asm.ret()?;
        asm.set_label(&mut restore)?;
        pop_all(asm, saved)?;
        granule::bind(asm, general)
    }

    /// `rcx` is the thread's memory. Clobbers `rax`.
    fn unless_ordered(&self, asm: &mut CodeAssembler, epoch: AsmRegister32, otherwise: CodeLabel) -> Emitted {
        asm.mov(eax, epoch)?;
        asm.and(eax, 1)?;
        asm.mov(eax, rax * 8 + self.mask_table(SLOT_TABLE))?;
        asm.and(eax, epoch)?;
        asm.cmp(epoch, rcx + rax * 2 + CLOCK as i32)?;
        asm.ja(otherwise)
    }

    /// Puts this access's context, in its place in a record, in `rax`. Clobbers `rcx` and `rdx`.
    fn context(&self, asm: &mut CodeAssembler, pushed: usize, unknown: CodeLabel) -> Emitted {
        asm.mov(eax, rsp + (pushed as i32 + 1) * 8)?;
        asm.call(self.host.context)?;
        asm.shl(rax, CONTEXT_SHIFT)?;
        asm.jz(unknown)
    }

    fn single(&self, asm: &mut CodeAssembler, kind: Kind, width: Width, any: u64) -> Emitted {
        let [mut crosses, mut done, rust, mut no_cell] = std::array::from_fn(|_| asm.create_label());
        if width == Width::Eight {
            asm.test(r11b, 7)?;
            asm.jnz(crosses)?;
        } else {
            asm.mov(r15, r15 * 8 + self.mask_table(BYTE_TABLES + width as usize))?;
            asm.test(r15, r15)?;
            asm.jz(crosses)?;
        }
        push_all(asm, &SAVED)?;
        if width == Width::Eight {
            asm.mov(rbx, 0xffu64 << BYTES_SHIFT)?;
        } else {
            asm.mov(rbx, r15)?;
        }
        self.find_cell(asm, kind, no_cell)?;
        let granule = Granule::new(asm, self, kind, width, SAVED.len(), [done, rust]);
        granule.hot(asm)?;
        asm.set_label(&mut done)?;
        pop_all(asm, &SAVED)?;
        asm.ret()?;
        granule.cold(asm)?;
        granule::bind(asm, rust)?;
        if let Some(atomic_load) = self.atomic_load {
            let mark = Record::special(Special::Mark, 0).0 as i32;
            asm.cmp(dword_ptr(r15 + position(Kind::Write) as i32 * 8), mark)?;
            asm.jne(no_cell)?;
            pop_all(asm, &SAVED)?;
            asm.mov(r15d, width.size())?;
            asm.jmp(atomic_load)?;
        }
        asm.set_label(&mut no_cell)?;
        pop_all(asm, &SAVED)?;
        asm.jmp(self.host.slow_path)?;
        asm.set_label(&mut crosses)?;
        asm.mov(r15d, width.size())?;
        asm.jmp(any)
    }
}

fn push_all(asm: &mut CodeAssembler, registers: &[AsmRegister64]) -> Emitted {
    registers.iter().try_for_each(|&register| asm.push(register))
}

fn pop_all(asm: &mut CodeAssembler, registers: &[AsmRegister64]) -> Emitted {
    registers.iter().rev().try_for_each(|&register| asm.pop(register))
}
