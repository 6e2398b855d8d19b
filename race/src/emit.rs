//! The check as machine code: a short test for a repeat, inline at each access, and shared routines
//! for the other race-free cases. Whatever they cannot clear goes to [`Races::access`], untouched.
//!
//! The inline test takes the address in `r11`, and clobbers `r10`, `r11`, `r15` and the flags. A routine
//! is called on a stack of the host's, with the host's word for the access at `[rsp + 8]`; it clobbers
//! `r11`, `r15` and the flags. A signal may come anywhere, since a handler never runs in between.

mod granule;

use std::sync::atomic::Ordering::Relaxed;

use iced_x86::IcedError;
use iced_x86::code_asm::*;

use crate::Races;
use crate::record::{BYTES_SHIFT, CONTEXT_SHIFT, Kind, MORE_BIT, SLOT_MASKS};
use crate::shadow::{CHUNK_BITS, CHUNKS, position};
use granule::Granule;

type Emitted = Result<(), IcedError>;

/// What emitted code needs from whoever runs it.
#[derive(Clone, Copy)]
pub struct Host {
    /// Where the running thread's [`crate::Thread::words`] are.
    pub words: [AsmMemoryOperand; 4],
    /// A routine from the access's word in `eax` to its context in `eax`, or zero to leave it to Rust.
    /// It may clobber `rcx`, `rdx` and the flags.
    pub context: u64,
    /// Where a routine jumps, as it was called and with the address in `r11`, to get [`Races::access`] called.
    pub slow_path: u64,
}

const PATTERN: usize = 0;
const MEMORY: usize = 1;
const EPOCH: usize = 2;
const IGNORED: usize = 3;

/// The routines, each of which serves the accesses of one kind and class of size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Width {
    One,
    Two,
    Four,
    Eight,
    Sixteen,
    /// The size is in `r15`.
    Any,
}

impl Width {
    pub const ALL: [Self; 6] = [Self::One, Self::Two, Self::Four, Self::Eight, Self::Sixteen, Self::Any];

    pub fn of(size: u16) -> Self {
        if size.is_power_of_two() && size <= 16 { Self::ALL[size.ilog2() as usize] } else { Self::Any }
    }

    fn size(self) -> u32 {
        1 << self as u32
    }
}

pub struct Emitter {
    host: Host,
    table: i32,
    masks: i32,
    serial: bool,
    has_rorx: bool,
}

/// Tables of 256 words, by an address's low byte, for each of the three narrow sizes: first what the
/// inline test compares, then just the bytes.
const MASK_TABLE: usize = 256;
const BYTE_TABLES: usize = 3;
/// After those, the two [`SLOT_MASKS`].
const SLOT_TABLE: usize = 6;

const SAVED: [AsmRegister64; 6] = [rax, rcx, rdx, rbx, rsi, rdi];
const SAVED_FOR_LOOP: [AsmRegister64; 2] = [rbp, r9];

impl Races {
    pub fn emitter(&self, host: Host) -> Emitter {
        let masks = self.shadow.masks();
        for (width, low) in (0..BYTE_TABLES).flat_map(|width| (0..MASK_TABLE).map(move |low| (width, low))) {
            let bytes = ((1u64 << (1 << width)) - 1) << (low % 8);
            let fits = bytes <= 0xff;
            // No record has the pattern's context, so an access that crosses granules never matches.
            let compared =
                if fits { bytes << BYTES_SHIFT } else { u64::MAX << CONTEXT_SHIFT } | u64::from(u32::MAX);
            masks[width * MASK_TABLE + low].store(compared, Relaxed);
            masks[(BYTE_TABLES + width) * MASK_TABLE + low]
                .store(if fits { bytes << BYTES_SHIFT } else { 0 }, Relaxed);
        }
        masks[SLOT_TABLE * MASK_TABLE..]
            .iter()
            .zip(SLOT_MASKS)
            .for_each(|(word, mask)| word.store(mask.into(), Relaxed));
        let (table, masks) = (self.shadow.table_address() as i32, masks.as_ptr() as i32);
        Emitter { host, table, masks, serial: self.serial, has_rorx: is_x86_feature_detected!("bmi2") }
    }
}

impl Emitter {
    fn mask_table(&self, index: usize) -> i32 {
        self.masks + (index * MASK_TABLE * 8) as i32
    }

    /// Falls through if the thread has made this access before in this epoch. Otherwise, or on a fault,
    /// it is for the routine of [`Width::of`] the size.
    pub fn inline(&self, asm: &mut CodeAssembler, kind: Kind, size: u16, miss: CodeLabel) -> Emitted {
        let (width, own, pattern) = (Width::of(size), position(kind) as i32 * 8, self.host.words[PATTERN]);
        if width == Width::Any {
            asm.mov(r15d, u32::from(size))?;
            return asm.jmp(miss);
        }
        if size < 8 {
            asm.movzx(r15d, r11b)?;
        }
        // A wild address reads some other word, or faults. So does a chunk that has no shadow yet.
        if self.has_rorx {
            asm.rorx(r10, r11, CHUNK_BITS)?;
        } else {
            asm.mov(r10, r11)?;
            asm.shr(r10, CHUNK_BITS)?;
        }
        asm.mov(r10, r10d * 8 + self.table)?;
        if size < 8 {
            asm.and(r11, -8)?;
            asm.mov(r10, r10 + r11 * 2 + own)?;
            asm.xor(r10, pattern)?;
            asm.test(r15 * 8 + self.mask_table(width as usize), r10)?;
            return asm.jnz(miss);
        }
        asm.test(r11b, 7)?;
        asm.jnz(miss)?;
        if width == Width::Sixteen {
            asm.mov(r15, r10 + r11 * 2 + (own + 16))?;
            asm.xor(r15, pattern)?;
        }
        asm.mov(r10, r10 + r11 * 2 + own)?;
        asm.xor(r10, pattern)?;
        if width == Width::Sixteen {
            asm.or(r10, r15)?;
        }
        asm.shl(r10, 64 - MORE_BIT)?;
        asm.jnz(miss)
    }

    /// `any` is the routine of this kind for [`Width::Any`], which the others need and so comes first.
    pub fn routine(&self, asm: &mut CodeAssembler, kind: Kind, width: Width, any: u64) -> Emitted {
        match width {
            Width::Any => self.looping(asm, kind),
            Width::Eight => {
                self.whole_granules(asm, kind, 1)?;
                self.single(asm, kind, width, any)
            }
            Width::Sixteen => {
                self.whole_granules(asm, kind, 2)?;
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
        asm.mov(rax, r11)?;
        asm.shr(rax, CHUNK_BITS)?;
        asm.cmp(rax, CHUNKS as i32)?;
        asm.jae(rust)?;
        asm.mov(r15, rax * 8 + self.table)?;
        asm.test(r15, r15)?;
        asm.jz(rust)?;
        asm.mov(rax, r11)?;
        asm.and(rax, -8)?;
        asm.lea(r15, r15 + rax * 2)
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
            asm.lea(eax, r11 + 8)?;
            asm.test(eax, (1 << CHUNK_BITS) - 1)?;
            asm.jz(restore)?;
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
        asm.mov(rdx, 0xffu64 << BYTES_SHIFT)?;
        asm.or(rax, rdx)?;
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
        asm.cmp(epoch, rcx + rax * 2)?;
        asm.ja(otherwise)
    }

    /// Puts this access's record, without its bytes, in `rax`. Clobbers `rcx` and `rdx`.
    fn context(&self, asm: &mut CodeAssembler, pushed: usize, unknown: CodeLabel) -> Emitted {
        asm.mov(eax, rsp + (pushed as i32 + 1) * 8)?;
        asm.call(self.host.context)?;
        asm.shl(rax, CONTEXT_SHIFT)?;
        asm.jz(unknown)?;
        asm.or(rax, self.host.words[EPOCH])
    }

    fn single(&self, asm: &mut CodeAssembler, kind: Kind, width: Width, any: u64) -> Emitted {
        let [mut crosses, mut done, mut rust] = std::array::from_fn(|_| asm.create_label());
        if width == Width::Eight {
            asm.test(r11b, 7)?;
            asm.jnz(crosses)?;
        } else {
            asm.mov(r11b, r15b)?;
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
        self.find_cell(asm, kind, rust)?;
        let granule = Granule::new(asm, self, kind, width, SAVED.len(), [done, rust]);
        granule.hot(asm)?;
        asm.set_label(&mut done)?;
        pop_all(asm, &SAVED)?;
        asm.ret()?;
        granule.cold(asm)?;
        asm.set_label(&mut rust)?;
        pop_all(asm, &SAVED)?;
        asm.jmp(self.host.slow_path)?;
        asm.set_label(&mut crosses)?;
        asm.mov(r15d, width.size())?;
        asm.jmp(any)
    }

    /// `r9` counts the bytes from the present granule's start to the access's end, and `rbp` keeps the
    /// new record once it is known.
    fn looping(&self, asm: &mut CodeAssembler, kind: Kind) -> Emitted {
        let [mut again, mut whole, mut done, mut rust] = std::array::from_fn(|_| asm.create_label());
        let saved = [&SAVED[..], &SAVED_FOR_LOOP].concat();
        push_all(asm, &saved)?;
        asm.lea(rax, r11 + r15 - 1)?;
        asm.xor(rax, r11)?;
        asm.shr(rax, CHUNK_BITS)?;
        asm.jnz(rust)?;
        asm.mov(ecx, r11d)?;
        asm.and(ecx, 7)?;
        asm.lea(r9, r15 + rcx)?;
        asm.mov(ebx, 0xff)?;
        asm.shl(bl, cl)?;
        asm.xor(ebp, ebp)?;
        self.find_cell(asm, kind, rust)?;

        asm.set_label(&mut again)?;
        asm.cmp(r9, 8)?;
        asm.jae(whole)?;
        asm.xor(eax, eax)?;
        asm.bts(eax, r9d)?;
        asm.dec(eax)?;
        asm.and(ebx, eax)?;
        asm.set_label(&mut whole)?;
        asm.shl(rbx, BYTES_SHIFT)?;
        let granule = Granule::new(asm, self, kind, Width::Any, saved.len(), [done, rust]);
        granule.hot(asm)?;
        asm.set_label(&mut done)?;
        asm.mov(ebx, 0xff)?;
        asm.add(r15, 16)?;
        asm.sub(r9, 8)?;
        asm.jg(again)?;
        pop_all(asm, &saved)?;
        asm.ret()?;
        granule.cold(asm)?;
        asm.set_label(&mut rust)?;
        pop_all(asm, &saved)?;
        asm.jmp(self.host.slow_path)
    }
}

fn push_all(asm: &mut CodeAssembler, registers: &[AsmRegister64]) -> Emitted {
    registers.iter().try_for_each(|&register| asm.push(register))
}

fn pop_all(asm: &mut CodeAssembler, registers: &[AsmRegister64]) -> Emitted {
    registers.iter().rev().try_for_each(|&register| asm.pop(register))
}
