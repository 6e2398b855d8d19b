//! The tests for a repeat that go into each block. They store nothing, and may fault.

use iced_x86::code_asm::*;

use super::{Emitted, Emitter, MEMORY, PATTERN, Width, granule};
use crate::record::{CONTEXT_SHIFT, Kind, MORE_BIT};
use crate::shadow::{CHUNK_BITS, TO_SECOND, position};
use crate::thread::{MEMO, MEMO_ENTRIES};

impl Emitter {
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
        self.guess_chunk(asm)?;
        if size < 8 {
            asm.and(r11, -8)?;
            asm.mov(r10, r10 + r11 * 2 + own)?;
            asm.xor(r10, pattern)?;
            asm.test(r15 * 8 + self.mask_table(width as usize), r10)?;
            return asm.jnz(miss);
        }
        asm.test(r11b, 7)?;
        asm.jnz(miss)?;
        for cell in 0..i32::from(size / 8) {
            asm.mov(r15, r10 + r11 * 2 + (cell * 16 + own))?;
            asm.xor(r15, pattern)?;
            asm.shl(r15, 64 - MORE_BIT)?;
            asm.jnz(miss)?;
        }
        Ok(())
    }

    /// Threads that run at once cannot each have their own record of shared data first.
    pub fn has_second_test(&self, kind: Kind, size: u16) -> bool {
        !self.serial && kind == Kind::Read && matches!(size, 1 | 2 | 4 | 8)
    }

    /// After [`Emitter::inline`] has missed, jumps to `hit` if the read is in the cell's second record, or in
    /// a set of the thread's memo. Otherwise it falls through, with `r11` and `r15` fit for the routine.
    pub fn second_test(&self, asm: &mut CodeAssembler, size: u16, hit: CodeLabel) -> Emitted {
        let (miss, own) = (asm.create_label(), position(Kind::Read) as i32 * 8);
        if size == 8 {
            asm.test(r11b, 7)?;
            asm.jnz(miss)?;
        }
        self.guess_chunk(asm)?;
        asm.test(byte_ptr(r10 + r11 * 2 + (own + MORE_BIT as i32 / 8)), 1 << (MORE_BIT % 8))?;
        asm.jz(miss)?;
        asm.mov(r10, r10 + r11 * 2 + (own + TO_SECOND))?;
        if size < 8 {
            asm.mov(r11b, r15b)?;
        }
        asm.mov(r15, r10)?;
        asm.shr(r15, CONTEXT_SHIFT - 4)?;
        asm.and(r15d, (MEMO_ENTRIES as u32 - 1) * 16)?;
        asm.add(r15, self.host.words[MEMORY])?;
        asm.cmp(r10, r15 + MEMO as i32)?;
        asm.cmove(r10, r15 + (MEMO as i32 + 8))?;
        asm.xor(r10, self.host.words[PATTERN])?;
        if size < 8 {
            asm.movzx(r15d, r11b)?;
            asm.test(r15 * 8 + self.mask_table(Width::of(size) as usize), r10)?;
        } else {
            asm.shl(r10, 64 - MORE_BIT)?;
        }
        asm.jz(hit)?;
        granule::bind(asm, miss)
    }

    /// Loads `r10` with the table's entry for the address in `r11`. A wild address reads some other word, or
    /// faults; and so does a use of the entry of a chunk that has no shadow yet.
    fn guess_chunk(&self, asm: &mut CodeAssembler) -> Emitted {
        if self.has_rorx {
            asm.rorx(r10, r11, CHUNK_BITS)?;
        } else {
            asm.mov(r10, r11)?;
            asm.shr(r10, CHUNK_BITS)?;
        }
        asm.mov(r10, r10d * 8 + self.table)
    }
}
