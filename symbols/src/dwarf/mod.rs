//! A module's DWARF, read one compilation unit at a time.
//!
//! Invariant: a unit is parsed by the first question about it, and kept. An error ends the walk that met it
//! and keeps what was found before; every chain of references is cut at a fixed length.
//! Gives up: a compressed section is decompressed whole, and type units are not read.

mod entry;
mod lines;
mod locations;
mod names;
mod nesting;
mod parts;
mod pointers;
mod scopes;
mod types;

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use gimli::{DebugInfoOffset, SectionId, UnitOffset};
use memchr::memmem;
use rustc_hash::FxHashSet;

pub use entry::Entry;
pub use lines::{Position, SourceName};
pub use locations::Storage;
pub use parts::Part;
pub use pointers::{Manner, Pointer};
pub use types::{Type, TypeId};

use crate::elf::Elf;
use crate::locate;
use crate::mapping::{self, Bytes};

type Dwarf = gimli::Dwarf<Bytes>;

/// Entries can share one range list, so without a limit a small file could describe a huge table.
const MOST_RANGES: usize = 1 << 22;

pub struct DebugInfo {
    module: Elf,
    debug_file: Elf,
    main: Units,
    supplementary: Option<Units>,
    package: OnceCell<Option<gimli::DwarfPackage<Bytes>>>,
    code: OnceCell<RefCell<CodeIndex>>,
    locations: OnceCell<gimli::LocationLists<Bytes>>,
    /// Addresses at which no variable starts. Finding that out reads every unit.
    undescribed: RefCell<FxHashSet<u64>>,
}

/// The units of one `.debug_info`.
struct Units {
    dwarf: Arc<Dwarf>,
    home: Home,
    slots: OnceCell<Vec<Slot>>,
}

struct Slot {
    offset: usize,
    data: OnceCell<Option<Box<UnitData>>>,
}

/// The file that a unit's references to other units point into.
#[derive(Clone, Copy, PartialEq)]
enum Home {
    Main,
    Supplementary,
    Split,
}

struct UnitData {
    dwarf: Arc<Dwarf>,
    raw: gimli::Unit<Bytes>,
    home: Home,
    split: OnceCell<Option<Box<UnitData>>>,
    language: OnceCell<Option<Language>>,
    lines: OnceCell<lines::Lines>,
    scopes: OnceCell<scopes::Scopes>,
    names: OnceCell<names::Names>,
    parents: OnceCell<nesting::Parents>,
}

/// Which unit holds which code, as far as we have had to look.
struct CodeIndex {
    /// From a range's start to its end and its unit's offset.
    ranges: BTreeMap<u64, (u64, usize)>,
    /// Units that `.debug_aranges` omits and whose root we have yet to read, last first.
    unread: Vec<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Language {
    C,
    Cpp,
    Rust,
    Other,
}

/// A compilation unit.
#[derive(Clone, Copy)]
pub struct Unit<'a> {
    info: &'a DebugInfo,
    data: &'a UnitData,
}

impl DebugInfo {
    pub fn new(module: &Elf, debug_file: &Elf) -> Self {
        let supplementary = locate::supplementary_file(debug_file)
            .map(|file| Units::new(load(&file, |id| Some(id.name())), Home::Supplementary));
        let mut dwarf = load(debug_file, |id| Some(id.name()));
        dwarf.sup = supplementary.as_ref().map(|units| units.dwarf.clone());
        let main = Units::new(dwarf, Home::Main);
        let (package, code, locations, undescribed) = Default::default();
        let (module, debug_file) = (module.clone(), debug_file.clone());
        Self { module, debug_file, main, supplementary, package, code, locations, undescribed }
    }

    fn locations(&self) -> &gimli::LocationLists<Bytes> {
        let file = &self.debug_file;
        let read = |id: SectionId| file.section(id.name()).unwrap_or_else(|| file.bytes.range(0..0));
        self.locations.get_or_init(|| {
            gimli::LocationLists::new(read(SectionId::DebugLoc).into(), read(SectionId::DebugLocLists).into())
        })
    }

    /// The unit that holds the code at `address`.
    pub fn unit_at(&self, address: u64) -> Option<Unit<'_>> {
        let mut index = self.code.get_or_init(|| RefCell::new(self.read_aranges())).borrow_mut();
        loop {
            if let Some((_, &(end, offset))) = index.ranges.range(..=address).next_back()
                && address < end
            {
                return Some(self.unit(self.main.containing(offset)?));
            }
            let offset = index.unread.pop()?;
            // The unit is dropped again: a large program has thousands, and few of them ever matter.
            let Some(data) = self.main.parse(offset) else { continue };
            for range in self.unit(&data).root().iter().flat_map(Entry::ranges) {
                if index.ranges.len() >= MOST_RANGES {
                    break;
                }
                index.ranges.entry(range.start).or_insert((range.end, offset));
            }
        }
    }

    fn read_aranges(&self) -> CodeIndex {
        let (mut ranges, mut listed) = (Vec::new(), Vec::new());
        let mut headers = self.main.dwarf.debug_aranges.headers();
        while let Ok(Some(header)) = headers.next() {
            let (offset, mut entries) = (header.debug_info_offset().0, header.entries());
            listed.push(offset);
            while let Ok(Some(entry)) = entries.next() {
                ranges.extend(self.live_code(entry.range()).map(|range| (range.start, (range.end, offset))));
            }
        }
        listed.sort_unstable();
        let offsets = self.main.slots().iter().rev().map(|slot| slot.offset);
        CodeIndex {
            // Several units may claim an inline function. The linker kept the first one's copy.
            ranges: ranges.into_iter().rev().collect(),
            unread: offsets.filter(|offset| listed.binary_search(offset).is_err()).collect(),
        }
    }

    /// Drops the ranges of code that the linker discarded, which it moves to 0 or to the top of memory.
    fn live_code(&self, range: gimli::Range) -> Option<Range<u64>> {
        let is_mapped =
            self.module.segments.iter().any(|s| s.executable && s.addresses.contains(&range.begin));
        (is_mapped && range.begin > 1 && range.begin < range.end).then_some(range.begin..range.end)
    }

    /// The variable that starts at `address`. No index covers data, so the likeliest units are tried first.
    pub fn variable_at(&self, address: u64) -> Option<Entry<'_>> {
        if self.undescribed.borrow().contains(&address) {
            return None;
        }
        let found = self.find_variable(address);
        self.undescribed.borrow_mut().extend(found.is_none().then_some(address));
        found
    }

    fn find_variable(&self, address: u64) -> Option<Entry<'_>> {
        let slots = self.main.slots();
        let search = |data| self.unit(data).variable_at(address);
        let needle = address.to_le_bytes();
        let is_loaded = |slot: &&Slot| slot.data.get().is_some();

        // GCC writes the address into the unit itself, where a byte search finds it far faster than a walk.
        let info = gimli::Section::reader(&self.main.dwarf.debug_info);
        let mentions = memmem::find_iter(info, &needle).take(64).filter_map(|at| self.main.containing(at));
        // LLVM and split units write it into the unit's part of `.debug_addr`.
        let table = gimli::Section::reader(&self.main.dwarf.debug_addr);
        let owner = memmem::find_iter(table, &needle).take(8).filter_map(|at| self.owner_of_address_slot(at));

        (slots.iter().filter(is_loaded).filter_map(|slot| self.main.load(slot)))
            .chain(owner)
            .chain(mentions)
            .find_map(search)
    }

    /// Linkers lay `.debug_addr` out in the order of the units, though not every unit has a part in it.
    fn owner_of_address_slot(&self, at: usize) -> Option<&UnitData> {
        let slots = self.main.slots();
        let base_from = |index: usize| {
            let bases = slots[index..].iter().take(64).filter_map(|slot| self.main.parse(slot.offset));
            bases.map(|data| data.raw.addr_base.0).find(|&base| base != 0)
        };
        let (mut low, mut high) = (0, slots.len());
        while low < high {
            let middle = low.midpoint(high);
            match base_from(middle) {
                Some(base) if base <= at => low = middle + 1,
                _ => high = middle,
            }
        }
        self.main.load(slots.get(low.saturating_sub(1))?)
    }

    fn unit<'a>(&'a self, data: &'a UnitData) -> Unit<'a> {
        Unit { info: self, data }
    }

    fn entry(&self, home: Home, offset: DebugInfoOffset) -> Option<Entry<'_>> {
        let data = match home {
            Home::Main => self.main.containing(offset.0)?,
            Home::Supplementary => self.supplementary.as_ref()?.containing(offset.0)?,
            Home::Split => return None,
        };
        self.unit(data).entry(offset.to_unit_offset(&data.raw)?)
    }

    fn load_split(&self, skeleton: &UnitData) -> Option<Box<UnitData>> {
        let id = skeleton.raw.dwo_id?;
        let unit_in = |dwarf: Dwarf| {
            let dwarf = Arc::new(dwarf);
            let mut headers = dwarf.units();
            let mut raw = std::iter::from_fn(|| headers.next().ok()?)
                .filter_map(|header| dwarf.unit(header).ok())
                .find(|raw| raw.dwo_id == Some(id))?;
            raw.copy_relocated_attributes(&skeleton.raw);
            Some(UnitData::new(dwarf, raw, Home::Split))
        };
        let package = self.package.get_or_init(|| {
            let file = locate::package(&self.module)?;
            let sections = |id: SectionId| gimli::Result::Ok(section(&file, id, SectionId::dwo_name));
            gimli::DwarfPackage::load(sections, mapping::owned(Vec::new())).ok()
        });
        let packed = package.as_ref().and_then(|package| package.find_cu(id, &skeleton.dwarf).ok()?);
        packed.and_then(unit_in).or_else(|| {
            let name = skeleton.dwarf.attr_string(&skeleton.raw, skeleton.raw.dwo_name().ok()??).ok()?;
            let directory = skeleton.raw.comp_dir.as_deref().unwrap_or_default();
            locate::split_files(&self.module, directory, &name).find_map(|file| {
                let mut dwarf = load(&file, SectionId::dwo_name);
                dwarf.make_dwo(&skeleton.dwarf);
                unit_in(dwarf)
            })
        })
    }
}

impl Units {
    fn new(dwarf: Dwarf, home: Home) -> Self {
        Self { dwarf: Arc::new(dwarf), home, slots: OnceCell::new() }
    }

    fn slots(&self) -> &[Slot] {
        self.slots.get_or_init(|| {
            let mut headers = self.dwarf.units();
            std::iter::from_fn(|| headers.next().ok()?)
                .map(|header| Slot { offset: header.offset().0, data: OnceCell::new() })
                .collect()
        })
    }

    fn containing(&self, offset: usize) -> Option<&UnitData> {
        let slots = self.slots();
        self.load(slots[..slots.partition_point(|slot| slot.offset <= offset)].last()?)
    }

    fn load<'a>(&self, slot: &'a Slot) -> Option<&'a UnitData> {
        slot.data.get_or_init(|| self.parse(slot.offset)).as_deref()
    }

    fn parse(&self, offset: usize) -> Option<Box<UnitData>> {
        let raw = self.dwarf.unit(self.dwarf.unit_header(DebugInfoOffset(offset)).ok()?).ok()?;
        Some(UnitData::new(self.dwarf.clone(), raw, self.home))
    }
}

impl UnitData {
    fn new(dwarf: Arc<Dwarf>, raw: gimli::Unit<Bytes>, home: Home) -> Box<Self> {
        Box::new(Self {
            dwarf,
            raw,
            home,
            split: OnceCell::new(),
            language: OnceCell::new(),
            lines: OnceCell::new(),
            scopes: OnceCell::new(),
            names: OnceCell::new(),
            parents: OnceCell::new(),
        })
    }
}

impl<'a> Unit<'a> {
    /// Tells apart the units that `DebugInfo::unit_at` returns.
    pub fn id(self) -> usize {
        self.data.raw.offset().0
    }

    /// `None` for a partial unit, and for a skeleton whose split unit is missing.
    pub fn language(self) -> Option<Language> {
        *self.data.language.get_or_init(|| {
            let code = self.tree().root()?.number(gimli::DW_AT_language)?;
            Some(match gimli::DwLang(code.try_into().ok()?) {
                gimli::DW_LANG_C89 | gimli::DW_LANG_C | gimli::DW_LANG_C99 => Language::C,
                gimli::DW_LANG_C11 | gimli::DW_LANG_C17 => Language::C,
                gimli::DW_LANG_C_plus_plus | gimli::DW_LANG_C_plus_plus_03 => Language::Cpp,
                gimli::DW_LANG_C_plus_plus_11 | gimli::DW_LANG_C_plus_plus_14 => Language::Cpp,
                gimli::DW_LANG_C_plus_plus_17 | gimli::DW_LANG_C_plus_plus_20 => Language::Cpp,
                gimli::DW_LANG_Rust => Language::Rust,
                _ => Language::Other,
            })
        })
    }

    /// Before DWARF 5, `_Atomic int` is described as `int`.
    pub fn marks_atomic_types(self) -> bool {
        self.data.raw.version() >= 5
    }

    /// The unit that holds the entries: for a skeleton, which keeps only the lines, its split unit.
    fn tree(self) -> Self {
        if self.data.home != Home::Main {
            return self;
        }
        let split = self.data.split.get_or_init(|| self.info.load_split(self.data));
        Self { data: split.as_deref().unwrap_or(self.data), ..self }
    }

    fn raw(self) -> gimli::UnitRef<'a, Bytes> {
        self.data.raw.unit_ref(&self.data.dwarf)
    }

    fn root(self) -> Option<Entry<'a>> {
        self.entry(self.data.raw.root_offset())
    }

    fn entry(self, offset: UnitOffset) -> Option<Entry<'a>> {
        Some(Entry { unit: self, raw: self.data.raw.entry(offset).ok()? })
    }
}

fn load(file: &Elf, name: fn(SectionId) -> Option<&'static str>) -> Dwarf {
    let Ok(dwarf) = Dwarf::load(|id| Ok::<_, std::convert::Infallible>(section(file, id, name)));
    dwarf
}

fn section(file: &Elf, id: SectionId, name: fn(SectionId) -> Option<&'static str>) -> Bytes {
    use SectionId::*;
    // These can be the largest sections, and may need decompressing.
    let deferred = matches!(id, DebugLoc | DebugLocLists) && name(id) == Some(id.name());
    let unused = deferred || matches!(id, DebugMacinfo | DebugMacro | DebugNames | DebugTypes);
    // A package's index gives each unit a share of them, which has to exist.
    let wanted = !unused || file.section_header(".debug_cu_index").is_some();
    name(id).filter(|_| wanted).and_then(|name| file.section(name)).unwrap_or_else(|| file.bytes.range(0..0))
}
