//! The memory of the code cache, and the last step of assembling into it.
//!
//! Invariant: code is only appended, except that a patchable branch's displacement, which never
//! crosses a cache line, may be replaced while other threads run it.

use std::io;

use iced_x86::code_asm::CodeAssembler;
use iced_x86::{Code, Encoder, IcedError, Instruction, OpKind};

use crate::gate::CodeAddr;
use crate::host::region::Region;

/// Small enough that the guest's libraries, mapped next, are within reach of a 32-bit displacement.
const CODE_SIZE: u64 = 512 << 20;
/// More than the largest block needs.
const BLOCK_RESERVE: u64 = 1 << 20;
/// Assemblers number their labels from one, and no code is mapped this low.
const LABEL_LIMIT: u64 = 1 << 16;

pub(crate) struct Arena {
    region: Region,
    /// Where blocks start. What is before it lasts for ever.
    blocks: u64,
    next: u64,
    pub names_code: bool,
    encoder: Encoder,
    bytes: Vec<u8>,
    labels: Vec<u32>,
    fixups: Vec<Fixup>,
    /// Where each instruction of the latest code starts, and last where that code ends.
    offsets: Vec<u32>,
}

struct Fixup {
    end: u32,
    label: u64,
    short: bool,
}

pub(crate) fn assembler() -> Result<CodeAssembler, IcedError> {
    let mut asm = CodeAssembler::new(64)?;
    asm.set_prefer_short_branch(false);
    Ok(asm)
}

impl Arena {
    pub fn new(names_code: bool) -> io::Result<Self> {
        let region = Region::executable(CODE_SIZE)?;
        let next = region.start();
        let encoder = Encoder::new(64);
        Ok(Self {
            region,
            blocks: next,
            names_code,
            next,
            encoder,
            bytes: vec![],
            labels: vec![],
            fixups: vec![],
            offsets: vec![],
        })
    }

    pub fn start(&self) -> u64 {
        self.region.start()
    }

    pub fn end(&self) -> u64 {
        self.region.end()
    }

    /// Where the latest code ends.
    pub fn next(&self) -> u64 {
        self.next
    }

    pub fn is_full(&self) -> bool {
        self.next + BLOCK_RESERVE > self.end()
    }

    /// Whether code anywhere in the arena can name `address` with a 32-bit displacement.
    pub fn reaches(&self, address: u64) -> bool {
        [self.start(), self.end()]
            .iter()
            .all(|&from| i32::try_from(address.wrapping_sub(from) as i64).is_ok())
    }

    /// Adds code that survives [`Arena::clear`]. All of it must come before the first block.
    pub fn add_routine(
        &mut self,
        name: &str,
        emit: impl FnOnce(&mut CodeAssembler) -> Result<(), IcedError>,
    ) -> Result<CodeAddr, IcedError> {
        let mut asm = assembler()?;
        emit(&mut asm)?;
        let start = self.add(asm.instructions(), 0, &[])?;
        self.name(start, format_args!("unsnarl: {name}"));
        self.blocks = self.next;
        Ok(start)
    }

    /// Tells `perf` what the code from `start` to the end is.
    pub fn name(&self, start: CodeAddr, name: std::fmt::Arguments) {
        if self.names_code {
            super::perf_map::add(start.0..self.next, name);
        }
    }

    /// Frees every block. No thread may be in one, or return to one.
    pub fn clear(&mut self) {
        // `perf` has one name for each address.
        if !self.names_code || self.is_full() {
            self.next = self.blocks;
        }
    }

    /// Appends code so that its byte `aligned` starts a 16-byte unit. `patchable` lists, in order, the
    /// branches that [`Arena::retarget`] may change.
    pub fn add(
        &mut self,
        code: &[Instruction],
        aligned: u64,
        patchable: &[usize],
    ) -> Result<CodeAddr, IcedError> {
        let start = (self.next + aligned).next_multiple_of(16) - aligned;
        self.bytes.clear();
        self.encoder.set_buffer(std::mem::take(&mut self.bytes));
        self.fixups.clear();
        self.offsets.clear();
        let (mut len, mut patchable) = (0, patchable.iter().peekable());
        for (index, instruction) in code.iter().enumerate() {
            if instruction.ip() != 0 {
                let label = instruction.ip() as usize;
                self.labels.resize(self.labels.len().max(label + 1), 0);
                self.labels[label] = len;
            }
            if patchable.next_if_eq(&&index).is_some() {
                let displacement = if instruction.is_jcc_near() { 2 } else { 1 };
                while (start + u64::from(len) + displacement) % 64 > 60 {
                    len += self.encoder.encode(&Instruction::with(Code::Nopd), 0)? as u32;
                }
            }
            self.offsets.push(len);
            len = self.encode(instruction, start, len)?;
        }
        self.offsets.push(len);
        self.bytes = self.encoder.take_buffer();
        for &Fixup { end, label, short } in &self.fixups {
            let distance = self.labels[label as usize].wrapping_sub(end) as i32;
            let width = if short { 1 } else { 4 };
            assert!(!short || i8::try_from(distance).is_ok());
            self.bytes[end as usize - width..end as usize].copy_from_slice(&distance.to_le_bytes()[..width]);
        }
        assert!(start + u64::from(len) <= self.end());
        // SAFETY: the range is in the arena, past all code that can run.
        unsafe { std::ptr::copy_nonoverlapping(self.bytes.as_ptr(), start as *mut u8, len as usize) };
        self.next = start + u64::from(len);
        Ok(CodeAddr(start))
    }

    /// Encodes one instruction at `offset`, and returns the offset after it.
    fn encode(&mut self, instruction: &Instruction, start: u64, offset: u32) -> Result<u32, IcedError> {
        let (mut placed, here) = (*instruction, start + u64::from(offset));
        let mut label = None;
        if instruction.op0_kind() == OpKind::NearBranch64 && instruction.near_branch64() < LABEL_LIMIT {
            label = Some(instruction.near_branch64());
            placed.set_near_branch64(here);
        } else if instruction.is_ip_rel_memory_operand() && instruction.memory_displacement64() < LABEL_LIMIT
        {
            label = Some(instruction.memory_displacement64());
            placed.set_memory_displacement64(here);
        }
        let end = offset + self.encoder.encode(&placed, here)? as u32;
        if let Some(label) = label {
            let short = instruction.is_jcx_short() || instruction.is_loop() || instruction.is_loopcc();
            self.fixups.push(Fixup { end, label, short });
        }
        Ok(end)
    }

    /// Where instruction `index` of the code just added at `start` is.
    pub fn place(&self, start: CodeAddr, index: usize) -> CodeAddr {
        CodeAddr(start.0 + u64::from(self.offsets[index]))
    }

    /// Points the patchable branch whose displacement is at `at` to `target`.
    pub fn retarget(&self, at: CodeAddr, target: CodeAddr) {
        assert!((self.blocks..self.next).contains(&at.0));
        let distance = target.0.wrapping_sub(at.0 + 4) as u32;
        // SAFETY: in the arena, and one store within a cache line, which other cores see whole.
        unsafe { std::arch::asm!("mov [{}], {:e}", in(reg) at.0, in(reg) distance, options(nostack)) };
    }

    /// Changes the constant whose highest byte is at `at`, so that it matches no address.
    pub fn spoil(&self, at: CodeAddr) {
        assert!((self.blocks..self.next).contains(&at.0));
        // SAFETY: one byte in the arena.
        unsafe { (at.0 as *mut u8).write_volatile(0x55) };
    }
}
