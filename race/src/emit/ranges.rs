//! The routines for accesses of any size and alignment, which loop over the granules.

use iced_x86::IcedError;
use iced_x86::code_asm::*;

use super::granule::Granule;
use super::{Emitted, Emitter, PATTERN, SAVED, Width, pop_all, push_all};
use crate::record::{BYTES_SHIFT, Kind, MORE_BIT};
use crate::shadow::{CHUNK_BITS, position};

/// `rdx` comes last, so that it is on top.
const SAVED_FOR_LOOP: [AsmRegister64; 8] = [rbp, r9, rax, rcx, rbx, rsi, rdi, rdx];
/// The longest range that [`Emitter::ranges`] checks. Rust's loops are quicker, but cost more to reach.
pub const SHORT_RANGE: u64 = 64;

impl Emitter {
    /// A routine for the entry of a function that accesses `rdx` bytes at each of these addresses. What is
    /// long, or not plainly race-free, goes whole to Rust.
    pub fn ranges(&self, asm: &mut CodeAssembler, ranges: &[(AsmRegister64, Kind)]) -> Emitted {
        let mut rust = asm.create_label();
        asm.lea(r15, rdx - 1)?;
        asm.cmp(r15, SHORT_RANGE as i32)?;
        asm.jae(self.host.slow_path)?;
        push_all(asm, &SAVED_FOR_LOOP)?;
        asm.xor(ebp, ebp)?;
        let mut granules = Vec::new();
        for &(address, kind) in ranges {
            let saved = SAVED_FOR_LOOP.iter().rev().position(|&saved| saved == address);
            asm.mov(r11, rsp + saved.unwrap_or_default() as i32 * 8)?;
            asm.mov(r15, ptr(rsp))?;
            granules.push(self.each_granule(asm, kind, rust)?);
        }
        pop_all(asm, &SAVED_FOR_LOOP)?;
        asm.ret()?;
        granules.iter().try_for_each(|granule| granule.cold(asm))?;
        asm.set_label(&mut rust)?;
        pop_all(asm, &SAVED_FOR_LOOP)?;
        asm.jmp(self.host.slow_path)
    }

    pub(super) fn looping(&self, asm: &mut CodeAssembler, kind: Kind) -> Emitted {
        let mut rust = asm.create_label();
        self.unaligned_repeat(asm, kind)?;
        push_all(asm, &SAVED_FOR_LOOP)?;
        asm.xor(ebp, ebp)?;
        let granule = self.each_granule(asm, kind, rust)?;
        pop_all(asm, &SAVED_FOR_LOOP)?;
        asm.ret()?;
        granule.cold(asm)?;
        asm.set_label(&mut rust)?;
        pop_all(asm, &SAVED_FOR_LOOP)?;
        asm.jmp(self.host.slow_path)
    }

    /// Returns if the thread has accessed, in this epoch, the whole of every granule that `r15` bytes at `r11`
    /// overlap. Otherwise it falls through.
    fn unaligned_repeat(&self, asm: &mut CodeAssembler, kind: Kind) -> Emitted {
        let [mut again, mut new] = std::array::from_fn(|_| asm.create_label());
        let saved = &SAVED[..3];
        push_all(asm, saved)?;
        self.find_chunk(asm, rcx, new)?;
        asm.lea(rdx, r11 + r15 - 1)?;
        asm.and(rdx, -8)?;
        // Past the end of a chunk's cells lie its other planes, which match nothing.
        asm.set_label(&mut again)?;
        asm.mov(rax, rcx + rdx * 2 + position(kind) as i32 * 8)?;
        asm.xor(rax, self.host.words[PATTERN])?;
        asm.shl(rax, 64 - MORE_BIT)?;
        asm.jnz(new)?;
        asm.cmp(rdx, r11)?;
        asm.lea(rdx, rdx - 8)?;
        asm.ja(again)?;
        pop_all(asm, saved)?;
        asm.ret()?;
        asm.set_label(&mut new)?;
        pop_all(asm, saved)
    }

    /// Checks `r15` bytes at `r11`, and returns what still needs its cold part emitted. `r9` counts the bytes
    /// from the present granule's start to the end, and `rbp` is zero or else keeps the new record.
    fn each_granule(
        &self,
        asm: &mut CodeAssembler,
        kind: Kind,
        rust: CodeLabel,
    ) -> Result<Granule<'_>, IcedError> {
        let [mut again, mut whole, mut done] = std::array::from_fn(|_| asm.create_label());
        asm.lea(rax, r11 + r15 - 1)?;
        asm.xor(rax, r11)?;
        asm.shr(rax, CHUNK_BITS)?;
        asm.jnz(rust)?;
        asm.mov(ecx, r11d)?;
        asm.and(ecx, 7)?;
        asm.lea(r9, r15 + rcx)?;
        asm.mov(ebx, 0xff)?;
        asm.shl(bl, cl)?;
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
        let granule = Granule::new(asm, self, kind, Width::Any, SAVED_FOR_LOOP.len(), [done, rust]);
        granule.hot(asm)?;
        asm.set_label(&mut done)?;
        asm.mov(ebx, 0xff)?;
        asm.add(r15, 16)?;
        asm.sub(r9, 8)?;
        asm.jg(again)?;
        Ok(granule)
    }
}
