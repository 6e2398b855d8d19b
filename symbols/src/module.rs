//! The public face of one executable or shared library.
//!
//! Invariant: each table is read by the first question that needs it, and not before.

use std::cell::{OnceCell, RefCell};
use std::ops::Range;
use std::path::{Path, PathBuf};

use rustc_hash::FxHashSet;

use crate::atomics::{Classifier, Question};
use crate::dwarf::{DebugInfo, Entry, Storage};
use crate::elf::Elf;
use crate::symtab::{AddressIndex, Kind, Symbol, Table};
use crate::unwind::Unwind;
use crate::{Access, Atomicity, Cfa, CfaRow, Error, Frame, Function, FunctionExtent, Variable};
use crate::{Call, Memory, Registers, Root, Sought, describe, locate, mentions};

/// How much of a global is looked at for a pointer to the heap, and how many such globals a function may have.
const GLOBAL_PREFIX: u64 = 4096;
const MOST_GLOBALS: usize = 32;

/// An executable or shared library, with whatever debug information belongs to it.
pub struct Module {
    file: Elf,
    unwind: Unwind,
    functions: OnceCell<AddressIndex>,
    objects: OnceCell<AddressIndex>,
    debug_file: OnceCell<Option<Elf>>,
    debug_info: OnceCell<Option<DebugInfo>>,
    classifier: OnceCell<RefCell<Classifier>>,
    /// The same file, with debug information that only names are taken from.
    for_names: OnceCell<Option<Box<Self>>>,
}

impl Module {
    /// Maps the file and reads its headers.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        Elf::open(path.as_ref()).map(Self::new)
    }

    fn new(file: Elf) -> Self {
        Self {
            file,
            unwind: Unwind::default(),
            functions: OnceCell::new(),
            objects: OnceCell::new(),
            debug_file: OnceCell::new(),
            debug_info: OnceCell::new(),
            classifier: OnceCell::new(),
            for_names: OnceCell::new(),
        }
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

    /// If the module has no debug information, asks `fetch` once for a file with its build id, in hexadecimal.
    /// That file names frames and variables, but does not classify: no verdict depends on when it came.
    /// Returns whether this call brought one.
    pub fn fetch_names(&self, fetch: impl FnOnce(&str) -> Option<PathBuf>) -> bool {
        let fetched = || {
            let id = self.file.build_id().filter(|_| !self.has_debug_info())?;
            let debug_file = locate::with_build_id(&fetch(&locate::hexadecimal(id))?, id)?;
            Some(Box::new(Self { debug_file: Some(debug_file).into(), ..Self::new(self.file.clone()) }))
        };
        self.for_names.get().is_none() && self.for_names.get_or_init(fetched).is_some()
    }

    fn named(&self) -> &Self {
        self.for_names.get().and_then(Option::as_deref).unwrap_or(self)
    }

    /// The functions active at `address`, innermost first; empty if nothing is known. For a return address,
    /// pass one less.
    pub fn frames(&self, address: u64) -> Vec<Frame> {
        let module = self.named();
        let unit = module.debug_info().and_then(|info| info.unit_at(address));
        describe::frames(unit, address, || module.symbol(Kind::Function, address))
    }

    /// The global or function static that holds `address`.
    pub fn variable(&self, address: u64) -> Option<Variable> {
        self.variable_with(address, Sought::Data)
    }

    pub fn variable_with(&self, address: u64, sought: Sought) -> Option<Variable> {
        let module = self.named();
        let symbol = module.symbol(Kind::Object, address)?;
        let entry = module.debug_info().and_then(|info| info.variable_at(symbol.address));
        Some(describe::variable(&symbol, entry, address, sought))
    }

    /// The variables of each of the [`Self::frames`] of `call`; none without debug information.
    pub fn locals<'m>(&'m self, call: &Call, memory: &dyn Memory) -> Vec<Vec<Root<'m>>> {
        let Some(unit) = self.named().debug_info().and_then(|info| info.unit_at(call.address)) else {
            return Vec::new();
        };
        let mut call = *call;
        self.unwind.complete(&self.file, &mut call);
        let roots = |locals: Vec<(Entry<'m>, Storage)>| {
            locals
                .into_iter()
                .filter_map(|(entry, storage)| Root::new(describe::text(entry.name()?), &entry, storage))
                .collect()
        };
        unit.locals(&call, memory).into_iter().map(roots).collect()
    }

    /// The globals that the function of `call` mentions, and that point into the heap.
    pub fn globals(&self, call: &Call, memory: &dyn Memory) -> Vec<Root<'_>> {
        let module = self.named();
        let Some((info, extent)) = module.debug_info().zip(self.function_extent(call.address)) else {
            return Vec::new();
        };
        let word = |address: u64| memory.word(address.wrapping_add(call.bias));
        // A library reaches its exported variables through a table of their addresses.
        let object = |at| {
            module
                .symbol(Kind::Object, at)
                .or_else(|| module.symbol(Kind::Object, word(at)?.wrapping_sub(call.bias)))
        };
        let points_to_heap = |symbol: &Symbol| {
            let offsets = (0..symbol.size.min(GLOBAL_PREFIX)).step_by(8);
            offsets
                .filter_map(|offset| word(symbol.address.wrapping_add(offset)))
                .any(|word| memory.block_at(word).is_some())
        };
        let mut seen = FxHashSet::default();
        mentions::addresses(self.code(extent.range.clone()).unwrap_or_default(), extent.range.start)
            .filter(|address| self.writable_ranges().any(|range| range.contains(address)))
            .filter_map(object)
            .filter(|symbol| seen.insert(symbol.address) && points_to_heap(symbol))
            .take(MOST_GLOBALS)
            .filter_map(|symbol| {
                let (entry, storage) =
                    (info.variable_at(symbol.address)?, Storage::At(symbol.address.wrapping_add(call.bias)));
                Root::new(describe::variable_name(&symbol, Some(&entry)), &entry, storage)
            })
            .collect()
    }

    /// The registers of the function that made `call`. `None` without unwind information.
    pub fn caller_registers(&self, call: &Call, memory: &dyn Memory) -> Option<Registers> {
        self.unwind.caller_registers(&self.file, call, memory)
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

    /// Whether `address` is in a `static` variable that one with a reserved name starts out pointing into, as
    /// musl's `stdout` does into its buffer.
    pub fn is_static_behind_reserved(&self, address: u64) -> bool {
        let table = Table::full(&self.file);
        table.statics_beside(address).iter().find(|variable| variable.contains(&address)).is_some_and(
            |variable| {
                let values = table.reserved_variables().filter_map(|reserved| self.file.bytes_at(reserved));
                values
                    .flat_map(|bytes| bytes.as_chunks().0)
                    .any(|&word| variable.contains(&u64::from_le_bytes(word)))
            },
        )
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
