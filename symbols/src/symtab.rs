//! The ELF symbol tables.
//!
//! Invariant: iterating allocates nothing. Only look-up by address builds an index, on first use.

use std::ops::Range;

use object::elf::{self, Rela64, Sym64};
use object::read::elf::{GnuHashTable, HashTable, SectionHeader, Sym};
use object::{LittleEndian as LE, pod};

use crate::elf::{Elf, Header, until_nul};

/// A function that a module defines.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Function<'a> {
    /// Mangled, without a version suffix.
    pub name: &'a str,
    pub address: u64,
    pub size: u64,
    /// An IFUNC: `address` is the resolver, which returns the implementation.
    pub indirect: bool,
    pub local: bool,
}

#[derive(Clone, Copy, Default)]
pub struct Table<'a> {
    symbols: &'a [Sym64<LE>],
    strings: &'a [u8],
}

impl<'a> Table<'a> {
    pub fn full(file: &'a Elf) -> Self {
        Self::in_section(file, elf::SHT_SYMTAB).unwrap_or_default()
    }

    pub fn dynamic(file: &'a Elf) -> Self {
        Self::in_section(file, elf::SHT_DYNSYM).or_else(|| Self::in_segments(file)).unwrap_or_default()
    }

    fn in_section(file: &'a Elf, kind: elf::SectionType) -> Option<Self> {
        let (sections, bytes) = (file.sections(), file.bytes.bytes());
        let section = sections.iter().find(|section| section.sh_type(LE) == kind)?;
        Some(Self {
            symbols: section.data_as_array(LE, bytes).ok()?,
            strings: sections.section(section.link(LE)).ok()?.data(LE, bytes).ok()?,
        })
    }

    /// Without section headers, only a hash table tells how many symbols there are.
    fn in_segments(file: &'a Elf) -> Option<Self> {
        let table = |tag| file.bytes_from(file.dynamic(tag)?);
        let count = match table(elf::DT_HASH) {
            Some(hash) => HashTable::<Header>::parse(LE, hash).ok()?.symbol_table_length(),
            None => {
                GnuHashTable::<Header>::parse(LE, table(elf::DT_GNU_HASH)?).ok()?.symbol_table_length(LE)?
            }
        };
        Some(Self {
            symbols: pod::slice_from_bytes(table(elf::DT_SYMTAB)?, count as usize).ok()?.0,
            strings: file.dynamic_table(elf::DT_STRTAB, elf::DT_STRSZ)?,
        })
    }

    pub fn is_empty(self) -> bool {
        self.symbols.is_empty()
    }

    pub fn functions(self) -> impl Iterator<Item = Function<'a>> {
        self.symbols.iter().filter(|symbol| Kind::Function.includes(symbol)).filter_map(move |symbol| {
            Some(Function {
                name: self.name(symbol)?,
                address: symbol.st_value(LE),
                size: symbol.st_size(LE),
                indirect: symbol.st_type() == elf::STT_GNU_IFUNC,
                local: symbol.is_local(),
            })
        })
    }

    /// The variables whose names are reserved for the C library and the compiler.
    pub fn reserved_variables(self) -> impl Iterator<Item = Range<u64>> {
        let is_reserved =
            move |symbol: &&Sym64<LE>| self.name(symbol).is_some_and(|name| name.starts_with("__"));
        self.symbols.iter().filter(|symbol| Kind::Object.includes(symbol)).filter(is_reserved).map(extent)
    }

    /// The local variables of the object file that has one at `address`. They follow a symbol for the file.
    pub fn statics_beside(self, address: u64) -> Vec<Range<u64>> {
        let variables =
            |file: &'a [Sym64<LE>]| file.iter().filter(|symbol| Kind::Object.includes(symbol)).map(extent);
        // Under a nameless file, the linker lists the hidden symbols of all files.
        let is_file =
            |file: &&[Sym64<LE>]| file[0].st_type() == elf::STT_FILE && self.name(&file[0]).is_some();
        let files = self.symbols.chunk_by(|_, next| next.is_local() && next.st_type() != elf::STT_FILE);
        let file =
            files.filter(is_file).find(|file| variables(file).any(|variable| variable.contains(&address)));
        variables(file.unwrap_or_default()).collect()
    }

    fn name(self, symbol: &Sym64<LE>) -> Option<&'a str> {
        let name = self.strings.get(symbol.st_name(LE) as usize..)?;
        str::from_utf8(&name[..memchr::memchr2(0, b'@', name)?]).ok().filter(|name| !name.is_empty())
    }
}

fn extent(symbol: &Sym64<LE>) -> Range<u64> {
    symbol.st_value(LE)..symbol.st_value(LE).saturating_add(symbol.st_size(LE))
}

/// The slots of the global offset table that the loader fills with the address of `name`.
pub fn import_slots(file: &Elf, name: &str) -> Vec<u64> {
    let table = Table::dynamic(file);
    let is_named = |symbol: &Sym64<LE>| {
        table.strings.get(symbol.st_name(LE) as usize..).and_then(until_nul) == Some(name.as_bytes())
    };
    let Some(index) = table.symbols.iter().position(is_named) else { return Vec::new() };
    [(elf::DT_JMPREL, elf::DT_PLTRELSZ), (elf::DT_RELA, elf::DT_RELASZ)]
        .into_iter()
        .filter_map(|(address, size)| pod::slice_from_all_bytes(file.dynamic_table(address, size)?).ok())
        .flatten()
        .filter(|relocation: &&Rela64<LE>| relocation.r_sym(LE, false) as usize == index)
        .map(|relocation| relocation.r_offset.get(LE))
        .collect()
}

#[derive(Clone, Copy)]
pub enum Kind {
    Function,
    Object,
}

impl Kind {
    fn includes(self, symbol: &Sym64<LE>) -> bool {
        let matches = match self {
            Self::Function => matches!(symbol.st_type(), elf::STT_FUNC | elf::STT_GNU_IFUNC),
            Self::Object => symbol.st_type() == elf::STT_OBJECT,
        };
        matches && !symbol.is_undefined(LE) && !symbol.is_absolute(LE)
    }
}

pub struct Symbol<'a> {
    pub name: &'a str,
    pub address: u64,
    pub size: u64,
}

/// One table's symbols of one kind, in order of address.
pub struct AddressIndex {
    file: Elf,
    dynamic: bool,
    entries: Vec<(u64, u32)>,
}

impl AddressIndex {
    /// Indexes the fullest table of a module and its separate debug file.
    pub fn new(file: &Elf, debug_file: Option<&Elf>, kind: Kind) -> Self {
        let full = [Some(file), debug_file].into_iter().flatten().find(|file| !Table::full(file).is_empty());
        let mut index =
            Self { file: full.unwrap_or(file).clone(), dynamic: full.is_none(), entries: Vec::new() };
        let mut entries: Vec<_> = (index.table().symbols.iter().zip(0..))
            .filter(|(symbol, _)| kind.includes(symbol))
            .map(|(symbol, number)| (symbol.st_value(LE), number))
            .collect();
        entries.sort_unstable();
        index.entries = entries;
        index
    }

    fn table(&self) -> Table<'_> {
        if self.dynamic { Table::dynamic(&self.file) } else { Table::full(&self.file) }
    }

    /// The symbol that covers `address`. Of several aliases, the one that a programmer would have written.
    pub fn find(&self, address: u64) -> Option<Symbol<'_>> {
        let table = self.table();
        let before = &self.entries[..self.entries.partition_point(|&(start, _)| start <= address)];
        let &(start, _) = before.last()?;
        (before.iter().rev().take_while(|entry| entry.0 == start))
            .filter_map(|&(_, number)| {
                let symbol = table.symbols.get(number as usize)?;
                let found = Symbol { name: table.name(symbol)?, address: start, size: symbol.st_size(LE) };
                (address - start < found.size.max(1)).then_some((symbol.is_local(), found))
            })
            .min_by_key(|(local, symbol)| (symbol.name.starts_with('_'), *local, symbol.name.len()))
            .map(|(_, symbol)| symbol)
    }
}
