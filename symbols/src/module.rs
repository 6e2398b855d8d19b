//! The public face of one executable or shared library.
//!
//! Invariant: each table is read by the first question that needs it, and not before.

use std::cell::OnceCell;
use std::ops::Range;
use std::path::Path;

use crate::elf::Elf;
use crate::symtab::{AddressIndex, Kind, Table};
use crate::unwind::Unwind;
use crate::{Access, Atomicity, Cfa, CfaRow, Error, Frame, Function, FunctionExtent, Variable, demangle};

/// An executable or shared library, with whatever debug information belongs to it.
pub struct Module {
    file: Elf,
    unwind: Unwind,
    functions: OnceCell<AddressIndex>,
    objects: OnceCell<AddressIndex>,
}

impl Module {
    /// Maps the file and reads its headers.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        Ok(Self {
            file: Elf::open(path.as_ref())?,
            unwind: Unwind::default(),
            functions: OnceCell::new(),
            objects: OnceCell::new(),
        })
    }

    /// What to add (wrapping) to the file's addresses, given that an executable mapping puts `file_offset`
    /// at `mapped_at`.
    pub fn bias(&self, mapped_at: u64, file_offset: u64) -> Option<u64> {
        self.file.bias(mapped_at, file_offset)
    }

    /// From the lowest to the highest address of the loadable segments.
    pub fn extent(&self) -> Range<u64> {
        let ranges = self.file.segments.iter().map(|segment| segment.addresses.clone());
        ranges.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or(0..0)
    }

    /// Data and bss, including what the loader makes read-only after relocation.
    pub fn writable_ranges(&self) -> impl Iterator<Item = Range<u64>> {
        self.file.segments.iter().filter(|segment| segment.writable).map(|segment| segment.addresses.clone())
    }

    pub fn soname(&self) -> Option<&str> {
        self.file.soname()
    }

    /// Whether this is a program that runs without a dynamic loader. The loader itself is not one.
    pub fn is_static(&self) -> bool {
        self.file.is_static()
    }

    /// Whether the file itself has a `.symtab`.
    pub fn has_symbols(&self) -> bool {
        !Table::full(&self.file).is_empty()
    }

    /// The functions that the file's own `.dynsym` and `.symtab` define. One that is in both comes twice.
    pub fn functions(&self) -> impl Iterator<Item = Function<'_>> {
        Table::dynamic(&self.file).functions().chain(Table::full(&self.file).functions())
    }

    /// The file's bytes at these addresses, if one segment holds them all.
    pub fn code(&self, range: Range<u64>) -> Option<&[u8]> {
        self.file.bytes_at(range)
    }

    /// The function, or part of one, that holds `address`.
    pub fn function_extent(&self, address: u64) -> Option<FunctionExtent> {
        self.unwind.extent(&self.file, address)
    }

    /// The frame address just before the instruction at `address` runs.
    pub fn frame_base(&self, address: u64) -> Option<Cfa> {
        self.unwind.cfa(&self.file, address)
    }

    /// The frame addresses throughout `function_extent(address)`, in order. Damage cuts the list short.
    pub fn frame_bases(&self, address: u64) -> Vec<CfaRow> {
        self.unwind.rows(&self.file, address)
    }

    /// Whether the file, or a separate debug file, has DWARF. None of it is read to find out.
    pub fn has_debug_info(&self) -> bool {
        self.file.has_dwarf()
    }

    /// The functions active at `address`, innermost first; empty if nothing is known. For a return address,
    /// pass one less.
    pub fn frames(&self, address: u64) -> Vec<Frame> {
        let index = self.functions.get_or_init(|| AddressIndex::new(&self.file, None, Kind::Function));
        let frame = |s: crate::symtab::Symbol| Frame { function: Some(demangle(s.name)), ..Frame::default() };
        index.find(address).map(frame).into_iter().collect()
    }

    /// The global or function static that holds `address`.
    pub fn variable(&self, address: u64) -> Option<Variable> {
        let s =
            self.objects.get_or_init(|| AddressIndex::new(&self.file, None, Kind::Object)).find(address)?;
        Some(Variable {
            name: demangle(s.name),
            offset: address - s.address,
            size: s.size,
            path: demangle(s.name),
        })
    }

    /// Whether the move at `address` was compiled from an atomic operation.
    pub fn classify(&mut self, _address: u64, _access: Access) -> Atomicity {
        Atomicity::Unknown
    }
}
