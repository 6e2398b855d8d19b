//! Function boundaries, frame addresses and saved registers, from `.eh_frame`.
//!
//! Invariant: needs neither symbols nor debug information, so it works on stripped files.

use std::cell::OnceCell;
use std::ops::Range;

use gimli::{
    BaseAddresses, CfaRule, CieOrFde, EhFrame, EhFrameHdr, EhFrameOffset, EndianSlice, LittleEndian,
    Register, RegisterRule, UnwindContext, UnwindSection, X86_64,
};
use object::LittleEndian as LE;
use object::read::elf::{ProgramHeader, SectionHeader};

use crate::elf::Elf;
use crate::{Call, Memory};

type Slice<'a> = EndianSlice<'a, LittleEndian>;

/// The code that one entry of the unwind table describes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FunctionExtent {
    pub range: Range<u64>,
    /// The code starts inside a frame that other code made, as a `.cold` part does. A part of a function that
    /// has pushed nothing cannot be told from a function.
    pub is_fragment: bool,
}

/// The canonical frame address, `register + offset`: the stack pointer just before the call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cfa {
    pub register: CfaRegister,
    pub offset: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CfaRegister {
    Rsp,
    Rbp,
}

/// Instructions that start with the same frame address.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CfaRow {
    pub range: Range<u64>,
    /// `None` if it takes another register or an expression, as it can when the stack is realigned.
    pub cfa: Option<Cfa>,
}

const AT_ENTRY: Cfa = Cfa { register: CfaRegister::Rsp, offset: 8 };

/// The general registers of a call, as far as they are known, by their numbers in DWARF.
#[derive(Clone, Copy, Debug, Default)]
pub struct Registers([Option<u64>; 16]);

impl Registers {
    /// From all of them, by their numbers in instructions.
    pub fn new(values: [u64; 16]) -> Self {
        Self([0, 2, 1, 3, 6, 7, 5, 4, 8, 9, 10, 11, 12, 13, 14, 15].map(|number| Some(values[number])))
    }

    pub(crate) fn get(&self, register: Register) -> Option<u64> {
        *self.0.get(usize::from(register.0))?
    }

    fn set(&mut self, register: Register, value: Option<u64>) {
        self.0[usize::from(register.0)] = value;
    }

    /// What is known of a caller's without unwind information.
    pub fn of_caller(callee_base: u64) -> Self {
        let mut registers = Self::default();
        registers.set(X86_64::RSP, Some(callee_base));
        registers
    }
}

impl Cfa {
    fn dwarf_register(self) -> Register {
        if self.register == CfaRegister::Rsp { X86_64::RSP } else { X86_64::RBP }
    }

    /// Whether the registers of `call` give its base.
    pub fn fits(self, call: &Call) -> bool {
        call.registers.get(self.dwarf_register()) == Some(call.base.wrapping_sub(self.offset as u64))
    }
}

const PRESERVED: [Register; 6] =
    [X86_64::RBX, X86_64::RBP, X86_64::R12, X86_64::R13, X86_64::R14, X86_64::R15];

#[derive(Default)]
pub struct Unwind {
    directory: OnceCell<Option<Directory>>,
}

struct Directory {
    eh_frame: Range<u64>,
    search: Search,
}

enum Search {
    /// The address of the linker's sorted table.
    Header(u64),
    /// Our own table, for static programs, which are often linked without one.
    Sorted(Vec<(u64, EhFrameOffset)>),
}

struct Entry<'a> {
    section: EhFrame<Slice<'a>>,
    bases: BaseAddresses,
    fde: gimli::FrameDescriptionEntry<Slice<'a>>,
}

impl Unwind {
    pub fn extent(&self, file: &Elf, address: u64) -> Option<FunctionExtent> {
        let entry = self.entry(file, address)?;
        let first = entry.rows(&mut UnwindContext::new()).next()?;
        let range = entry.fde.initial_address()..entry.fde.end_address();
        Some(FunctionExtent { range, is_fragment: first.cfa != Some(AT_ENTRY) })
    }

    pub fn cfa(&self, file: &Elf, address: u64) -> Option<Cfa> {
        self.entry(file, address)?
            .rows(&mut UnwindContext::new())
            .find(|row| row.range.contains(&address))?
            .cfa
    }

    /// Fills in the register that the base of `call` was worked out from.
    pub fn complete(&self, file: &Elf, call: &mut Call) {
        if let Some(cfa) = self.cfa(file, call.address) {
            call.registers.set(cfa.dwarf_register(), Some(call.base.wrapping_sub(cfa.offset as u64)));
        }
    }

    pub fn caller_registers(&self, file: &Elf, call: &Call, memory: &dyn Memory) -> Option<Registers> {
        let (entry, mut context) = (self.entry(file, call.address)?, UnwindContext::new());
        let row = entry
            .fde
            .unwind_info_for_address(&entry.section, &entry.bases, &mut context, call.address)
            .ok()?;
        let mut caller = Registers::of_caller(call.base);
        for register in PRESERVED {
            let value = match row.register(register) {
                None | Some(RegisterRule::SameValue) => call.registers.get(register),
                Some(RegisterRule::Offset(offset)) => memory.word(call.base.wrapping_add_signed(offset)),
                Some(_) => None,
            };
            caller.set(register, value);
        }
        Some(caller)
    }

    pub fn rows(&self, file: &Elf, address: u64) -> Vec<CfaRow> {
        let Some(entry) = self.entry(file, address) else { return Vec::new() };
        let mut rows = Vec::<CfaRow>::new();
        for row in entry.rows(&mut UnwindContext::new()) {
            match rows.last_mut() {
                Some(last) if last.cfa == row.cfa => last.range.end = row.range.end,
                _ => rows.push(row),
            }
        }
        rows
    }

    fn entry<'a>(&self, file: &'a Elf, address: u64) -> Option<Entry<'a>> {
        let directory = self.directory.get_or_init(|| from_header(file).or_else(|| from_section(file)));
        let Directory { eh_frame, search } = directory.as_ref()?;
        let section = EhFrame::new(file.bytes_at(eh_frame.clone())?, LittleEndian);
        let offset = match search {
            Search::Header(header) => {
                let (parsed, bases) = parse_header(file, *header)?;
                let fde = parsed.table()?.lookup(address, &bases).ok()?.direct().ok()?;
                EhFrameOffset(fde.checked_sub(eh_frame.start)? as usize)
            }
            Search::Sorted(table) => table[..table.partition_point(|entry| entry.0 <= address)].last()?.1,
        };
        let bases = BaseAddresses::default().set_eh_frame(eh_frame.start);
        let fde = section.fde_from_offset(&bases, offset, EhFrame::cie_from_offset).ok()?;
        fde.contains(address).then_some(Entry { section, bases, fde })
    }
}

impl Entry<'_> {
    fn rows(&self, context: &mut UnwindContext<usize>) -> impl Iterator<Item = CfaRow> {
        let mut table = self.fde.rows(&self.section, &self.bases, context).ok();
        std::iter::from_fn(move || {
            let row = table.as_mut()?.next_row().ok()??;
            Some(CfaRow { range: row.start_address()..row.end_address(), cfa: simple_cfa(row.cfa()) })
        })
        .filter(|row| !row.range.is_empty())
    }
}

fn simple_cfa(rule: &CfaRule<usize>) -> Option<Cfa> {
    let &CfaRule::RegisterAndOffset { register, offset } = rule else { return None };
    match register {
        X86_64::RSP => Some(Cfa { register: CfaRegister::Rsp, offset }),
        X86_64::RBP => Some(Cfa { register: CfaRegister::Rbp, offset }),
        _ => None,
    }
}

fn parse_header(file: &Elf, address: u64) -> Option<(gimli::ParsedEhFrameHdr<Slice<'_>>, BaseAddresses)> {
    let bases = BaseAddresses::default().set_eh_frame_hdr(address);
    Some((EhFrameHdr::new(file.bytes_from(address)?, LittleEndian).parse(&bases, 8).ok()?, bases))
}

fn from_header(file: &Elf) -> Option<Directory> {
    let address = file.program_header(object::elf::PT_GNU_EH_FRAME)?.p_vaddr(LE);
    let (header, _) = parse_header(file, address)?;
    header.table()?;
    let start = header.eh_frame_ptr().direct().ok()?;
    let end = start.checked_add(file.bytes_from(start)?.len() as u64)?;
    Some(Directory { eh_frame: start..end, search: Search::Header(address) })
}

fn from_section(file: &Elf) -> Option<Directory> {
    let header = file.section_header(".eh_frame")?;
    let eh_frame = header.sh_addr(LE)..header.sh_addr(LE).checked_add(header.sh_size(LE))?;
    let section = EhFrame::new(file.bytes_at(eh_frame.clone())?, LittleEndian);
    let bases = BaseAddresses::default().set_eh_frame(eh_frame.start);
    let (mut entries, mut table) = (section.entries(&bases), Vec::new());
    while let Ok(Some(entry)) = entries.next() {
        if let CieOrFde::Fde(partial) = entry
            && let Ok(fde) = partial.parse(EhFrame::cie_from_offset)
        {
            table.push((fde.initial_address(), EhFrameOffset(fde.offset())));
        }
    }
    table.sort_unstable_by_key(|entry| entry.0);
    Some(Directory { eh_frame, search: Search::Sorted(table) })
}
