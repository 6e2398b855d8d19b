//! What an identifier in the source refers to.
//!
//! Invariant: `None` means "not described", never "not declared". Clang omits `extern` variables, and every
//! compiler omits what is unused.
//! Gives up: block scope. A local is taken to reach from its declaration to the end of its function.

use std::cell::RefCell;

use gimli::UnitOffset;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Entry, Unit};
use crate::mapping::Bytes;

/// How many partial units are searched on behalf of one unit.
const MOST_IMPORTS: usize = 256;

#[derive(Default)]
pub struct Names {
    globals: FxHashMap<Name, UnitOffset>,
    functions_and_constants: FxHashSet<Name>,
    imports: Vec<UnitOffset>,
    has_atomic_types: bool,
    /// By function.
    locals: RefCell<FxHashMap<UnitOffset, Vec<Local>>>,
}

struct Local {
    name: Bytes,
    line: u64,
    offset: UnitOffset,
}

/// A key that shares the section's bytes and is found by a slice.
#[derive(PartialEq, Eq)]
struct Name(Bytes);

impl std::borrow::Borrow<[u8]> for Name {
    fn borrow(&self) -> &[u8] {
        &self.0
    }
}

impl std::hash::Hash for Name {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.0.bytes().hash(state);
    }
}

impl<'a> Unit<'a> {
    /// Whether `name` is a function, a global or an enumerator, and so not a macro.
    pub fn declares(self, name: &[u8]) -> bool {
        self.with_imports().iter().any(|unit| {
            unit.names().functions_and_constants.contains(name) || unit.names().globals.contains_key(name)
        })
    }

    pub fn has_atomic_types(self) -> bool {
        self.with_imports().iter().any(|unit| unit.names().has_atomic_types)
    }

    fn global(self, name: &[u8]) -> Option<Entry<'a>> {
        self.with_imports().into_iter().find_map(|unit| unit.entry(*unit.names().globals.get(name)?))
    }

    /// This unit, and the partial units into which `dwz` moved its declarations.
    fn with_imports(self) -> Vec<Self> {
        let (mut units, mut next) = (vec![self.tree()], 0);
        while let Some(&unit) = units.get(next) {
            let imports = unit.names().imports.iter().take(MOST_IMPORTS - units.len());
            units.extend(imports.filter_map(|&at| Some(unit.entry(at)?.follow(gimli::DW_AT_import)?.unit)));
            next += 1;
        }
        units
    }

    fn names(self) -> &'a Names {
        const WANTED: &[gimli::DwTag] = &[
            gimli::DW_TAG_variable,
            gimli::DW_TAG_subprogram,
            gimli::DW_TAG_enumerator,
            gimli::DW_TAG_atomic_type,
            gimli::DW_TAG_imported_unit,
        ];
        self.data.names.get_or_init(|| {
            let mut names = Names::default();
            for (depth, entry) in self.root().iter().flat_map(|root| root.descendants(WANTED)) {
                let (name, offset) = (|| entry.string(gimli::DW_AT_name), entry.raw.offset());
                match entry.tag() {
                    gimli::DW_TAG_atomic_type => names.has_atomic_types = true,
                    gimli::DW_TAG_imported_unit => names.imports.push(offset),
                    gimli::DW_TAG_variable if depth > 1 => {}
                    gimli::DW_TAG_variable => names.globals.extend(name().map(|name| (Name(name), offset))),
                    _ => {
                        names.functions_and_constants.extend(name().map(|name| Name(without_arguments(name))))
                    }
                }
            }
            names
        })
    }
}

impl Entry<'_> {
    /// A function's name without its template arguments.
    pub fn bare_name(&self) -> Option<Bytes> {
        self.name().map(without_arguments)
    }

    /// The variable that `name` means on `line` of this function.
    pub fn variable(&self, name: &[u8], line: u32) -> Option<Self> {
        let local = self.origins().find_map(|function| function.local(name, line));
        local.or_else(|| self.origins().find_map(|function| function.unit.global(name)))
    }

    fn local(&self, name: &[u8], line: u32) -> Option<Self> {
        let mut locals = self.unit.names().locals.borrow_mut();
        // The variables of calls inlined here have no name of their own, which leaves them out.
        let locals = locals.entry(self.raw.offset()).or_insert_with(|| {
            (self.descendants(&[gimli::DW_TAG_variable, gimli::DW_TAG_formal_parameter]))
                .filter_map(|(_, entry)| {
                    let line = entry.number(gimli::DW_AT_decl_line).unwrap_or(0);
                    Some(Local { name: entry.string(gimli::DW_AT_name)?, line, offset: entry.raw.offset() })
                })
                .collect()
        });
        let visible = locals.iter().filter(|local| local.line <= line.into() && local.name.bytes() == name);
        self.unit.entry(visible.max_by_key(|local| local.line)?.offset)
    }
}

fn without_arguments(name: Bytes) -> Bytes {
    name.range_to(..memchr::memchr(b'<', &name).unwrap_or(name.len()))
}
