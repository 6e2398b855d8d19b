//! Reads and validates what an ELF file says about how to load it.
//!
//! Invariant: an [`Elf`] has at least one segment, and each lies inside both the file and user space,
//! so arithmetic on them cannot overflow and touching their pages cannot raise `SIGBUS`.

use std::ffi::{CStr, OsStr};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use goblin::container::{Container, Ctx, Endian};
use goblin::elf::header::{self, Header};
use goblin::elf::program_header::{PT_GNU_STACK, PT_INTERP, PT_LOAD, ProgramHeader};

use super::binfmt;
use super::error::Cause;
use super::file::Executable;
use crate::addr::PAGE;

pub(super) const HEADER_SIZE: usize = 64;
pub(super) const PROGRAM_HEADER_SIZE: usize = 56;
const MAX_HEADER_TABLE_SIZE: usize = 1 << 16;
const USER_SPACE_END: u64 = 1 << 47;

/// Addresses are as the file gives them, before any load bias.
pub(super) struct Elf {
    pub(super) position_independent: bool,
    pub(super) entry: u64,
    pub(super) headers_address: u64,
    pub(super) header_count: u16,
    pub(super) segments: Vec<Segment>,
    /// A power of two that the load bias must be a multiple of; at least a page.
    pub(super) alignment: u64,
    pub(super) interpreter: Option<PathBuf>,
    pub(super) executable_stack: bool,
}

pub(super) struct Segment {
    pub(super) address: u64,
    pub(super) memory_size: u64,
    pub(super) offset: u64,
    pub(super) file_size: u64,
    pub(super) prot: i32,
}

impl Elf {
    pub(super) fn read(file: &Executable) -> Result<Self, Cause> {
        let header = read_header(file)?;
        let headers = read_program_headers(file, &header)?;
        let of_type = |kind| headers.iter().filter(move |entry| entry.p_type == kind);
        let interpreter = of_type(PT_INTERP).next().map(|entry| read_interpreter(file, entry)).transpose()?;
        let segments = of_type(PT_LOAD)
            .filter(|entry| entry.p_memsz > 0)
            .map(|entry| Segment::new(entry, file.size()))
            .collect::<Result<Vec<_>, _>>()?;
        if segments.is_empty() {
            return Err(Cause::Malformed("it has nothing to load"));
        }
        let position_independent = header.e_type == header::ET_DYN;
        if position_independent && header.e_entry == 0 {
            return Err(Cause::SharedLibrary);
        }
        Ok(Self {
            position_independent,
            entry: header.e_entry,
            headers_address: segments.iter().find_map(|it| it.address_of(header.e_phoff)).unwrap_or(0),
            header_count: header.e_phnum,
            segments,
            alignment: of_type(PT_LOAD)
                .map(|entry| entry.p_align)
                .filter(|&alignment| alignment.is_power_of_two() && alignment < USER_SPACE_END)
                .fold(PAGE, u64::max),
            interpreter,
            executable_stack: of_type(PT_GNU_STACK).next_back().is_some_and(ProgramHeader::is_executable),
        })
    }

    /// From the first page of the lowest segment to the last of the highest.
    pub(super) fn span(&self) -> Range<u64> {
        let pages = self.segments.iter().map(Segment::pages);
        pages.reduce(|all, next| all.start.min(next.start)..all.end.max(next.end)).unwrap_or(0..0)
    }
}

impl Segment {
    fn new(entry: &ProgramHeader, size: u64) -> Result<Self, Cause> {
        if entry.p_filesz > entry.p_memsz {
            return Err(Cause::Malformed("a segment is larger in the file than in memory"));
        }
        if entry.p_vaddr.saturating_add(entry.p_memsz) > USER_SPACE_END {
            return Err(Cause::Malformed("a segment lies outside user space"));
        }
        if entry.p_filesz > 0 {
            if entry.p_vaddr % PAGE != entry.p_offset % PAGE {
                return Err(Cause::Malformed("a segment is misaligned"));
            }
            let needed = entry.p_offset.saturating_add(entry.p_filesz);
            if needed > size {
                return Err(Cause::TruncatedSegment { size, needed });
            }
        }
        let bit = |wanted, bit| if wanted { bit } else { 0 };
        Ok(Self {
            address: entry.p_vaddr,
            memory_size: entry.p_memsz,
            offset: entry.p_offset,
            file_size: entry.p_filesz,
            prot: bit(entry.is_read(), libc::PROT_READ)
                | bit(entry.is_write(), libc::PROT_WRITE)
                | bit(entry.is_executable(), libc::PROT_EXEC),
        })
    }

    pub(super) fn pages(&self) -> Range<u64> {
        self.address & !(PAGE - 1)..(self.address + self.memory_size).next_multiple_of(PAGE)
    }

    fn address_of(&self, file_offset: u64) -> Option<u64> {
        let inside = file_offset.checked_sub(self.offset).filter(|&inside| inside < self.file_size)?;
        Some(self.address + inside)
    }
}

fn read_header(file: &Executable) -> Result<Header, Cause> {
    let head = file.head();
    if !head.starts_with(header::ELFMAG) {
        return Err(identify_other_format(file));
    }
    let header = goblin::elf::Elf::parse_header(head).map_err(|_| match head.len() {
        ..HEADER_SIZE => Cause::TruncatedHeaders,
        _ => Cause::Malformed("its word size or byte order is invalid"),
    })?;
    match header.e_type {
        header::ET_EXEC | header::ET_DYN => {}
        header::ET_REL => return Err(Cause::NotAProgram("an object file")),
        header::ET_CORE => return Err(Cause::NotAProgram("a core dump")),
        _ => return Err(Cause::Malformed("its type is unknown")),
    }
    match (header.e_machine, header.e_ident[header::EI_CLASS]) {
        (header::EM_X86_64, header::ELFCLASS64) => Ok(header),
        (header::EM_386 | header::EM_X86_64, header::ELFCLASS32) => Err(Cause::ThirtyTwoBit),
        (machine, _) => Err(Cause::Foreign(match header::machine_to_str(machine) {
            name if name.contains("UNKNOWN") => format!("number {machine}"),
            name => name.to_lowercase(),
        })),
    }
}

fn identify_other_format(file: &Executable) -> Cause {
    // A shell takes a file for text unless its first line holds a NUL.
    let mut first_line = file.head().iter().take_while(|&&byte| byte != b'\n');
    if binfmt::has_handler(file.path(), file.head()) {
        Cause::Binfmt
    } else if first_line.any(|&byte| byte == 0) {
        Cause::UnknownFormat
    } else {
        Cause::PlainText
    }
}

fn read_program_headers(file: &Executable, header: &Header) -> Result<Vec<ProgramHeader>, Cause> {
    let malformed = || Cause::Malformed("its program header table has an invalid size");
    let count = usize::from(header.e_phnum);
    let size = count * PROGRAM_HEADER_SIZE;
    if usize::from(header.e_phentsize) != PROGRAM_HEADER_SIZE || size == 0 || size > MAX_HEADER_TABLE_SIZE {
        return Err(malformed());
    }
    let table = file.read_at(header.e_phoff, size).map_err(|_| Cause::TruncatedHeaders)?;
    ProgramHeader::parse(&table, 0, count, Ctx::new(Container::Big, Endian::Little)).map_err(|_| malformed())
}

fn read_interpreter(file: &Executable, entry: &ProgramHeader) -> Result<PathBuf, Cause> {
    let malformed = || Cause::Malformed("the path of its interpreter is invalid");
    if !(2..=libc::PATH_MAX as u64).contains(&entry.p_filesz) {
        return Err(malformed());
    }
    let bytes = file.read_at(entry.p_offset, entry.p_filesz as usize).map_err(|_| {
        Cause::TruncatedSegment { size: file.size(), needed: entry.p_offset.saturating_add(entry.p_filesz) }
    })?;
    match CStr::from_bytes_until_nul(&bytes) {
        Ok(path) if bytes.ends_with(&[0]) => Ok(OsStr::from_bytes(path.to_bytes()).into()),
        _ => Err(malformed()),
    }
}
