//! The public face of one executable or shared library.
//!
//! Invariant: each table is read by the first question that needs it, and not before.

use std::cell::{OnceCell, RefCell};
use std::ops::Range;
use std::path::Path;

use crate::atomics::{Classifier, Question};
use crate::dwarf::DebugInfo;
use crate::elf::Elf;
use crate::symtab::{AddressIndex, Kind, Symbol, Table};
use crate::unwind::Unwind;
use crate::{Access, Atomicity, Cfa, CfaRow, Error, Frame, Function, FunctionExtent, Variable};
use crate::{describe, locate};

/// An executable or shared library, with whatever debug information belongs to it.
pub struct Module {
    file: Elf,
    unwind: Unwind,
    functions: OnceCell<AddressIndex>,
    objects: OnceCell<AddressIndex>,
    debug_file: OnceCell<Option<Elf>>,
    debug_info: OnceCell<Option<DebugInfo>>,
    classifier: OnceCell<RefCell<Classifier>>,
}

impl Module {
    /// Maps the file and reads its headers.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        Ok(Self {
            file: Elf::open(path.as_ref())?,
            unwind: Unwind::default(),
            functions: OnceCell::new(),
            objects: OnceCell::new(),
            debug_file: OnceCell::new(),
            debug_info: OnceCell::new(),
            classifier: OnceCell::new(),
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
        self.debug_file().is_some_and(Elf::has_dwarf)
    }

    /// The functions active at `address`, innermost first; empty if nothing is known. For a return address,
    /// pass one less.
    pub fn frames(&self, address: u64) -> Vec<Frame> {
        let unit = self.debug_info().and_then(|info| info.unit_at(address));
        describe::frames(unit, address, || self.symbol(Kind::Function, address))
    }

    /// The global or function static that holds `address`.
    pub fn variable(&self, address: u64) -> Option<Variable> {
        let symbol = self.symbol(Kind::Object, address)?;
        let entry = self.debug_info().and_then(|info| info.variable_at(symbol.address));
        Some(describe::variable(&symbol, entry, address))
    }

    /// The mangled name of the variable that holds `address`. No debug information is read.
    pub fn variable_symbol(&self, address: u64) -> Option<&str> {
        Some(self.symbol(Kind::Object, address)?.name)
    }

    /// The function that holds `address`: its addresses, and its mangled name.
    pub fn function_symbol(&self, address: u64) -> Option<(Range<u64>, &str)> {
        let symbol = self.symbol(Kind::Function, address)?;
        Some((symbol.address..symbol.address.saturating_add(symbol.size), symbol.name))
    }

    /// Whether `address` is in a `static` variable of an object file in `code`, as shown by that code taking
    /// the address of one of the file's variables.
    pub fn is_static_of(&self, code: Range<u64>, address: u64) -> bool {
        const LEA: u8 = 0x8d;
        let variables = Table::full(&self.file).statics_beside(address);
        let bytes = self.code(code.clone()).filter(|_| !variables.is_empty()).unwrap_or_default();
        memchr::memchr_iter(LEA, bytes).any(|at| match bytes[at..].first_chunk() {
            Some(&[_, operands, a, b, c, d]) if operands & 0xc7 == 0x05 => {
                let target =
                    (code.start + at as u64 + 6).wrapping_add_signed(i32::from_le_bytes([a, b, c, d]).into());
                variables.iter().any(|variable| variable.contains(&target))
            }
            _ => false,
        })
    }

    /// Whether the move at `address` was compiled from an atomic operation. Operands on the stack are best
    /// left out: an atomic function's spills count as part of it.
    pub fn classify(&self, address: u64, access: Access) -> Atomicity {
        let Some(unit) = self.debug_info().and_then(|info| info.unit_at(address)) else {
            return Atomicity::Unknown;
        };
        let global = access.global.and_then(|global| self.symbol(Kind::Object, global));
        let classifier = self.classifier.get_or_init(|| RefCell::new(Classifier::new(&self.file)));
        classifier
            .borrow_mut()
            .classify(&Question { unit, address, access, global })
            .unwrap_or(Atomicity::Unknown)
    }

    fn symbol(&self, kind: Kind, address: u64) -> Option<Symbol<'_>> {
        let index = match kind {
            Kind::Function => &self.functions,
            Kind::Object => &self.objects,
        };
        index.get_or_init(|| AddressIndex::new(&self.file, self.debug_file(), kind)).find(address)
    }

    fn debug_file(&self) -> Option<&Elf> {
        self.debug_file.get_or_init(|| locate::debug_file(&self.file)).as_ref()
    }

    fn debug_info(&self) -> Option<&DebugInfo> {
        self.debug_info.get_or_init(|| Some(DebugInfo::new(&self.file, self.debug_file()?))).as_ref()
    }
}
