//! The part of an object that lies at an offset, as its programmer would name it.
//!
//! Invariant: a path stops where going on would be a guess (a union, an enum of Rust's) or would name what
//! the programmer never wrote (the insides of `std::vector`).

use super::types::{DEEPEST, Field};
use super::{Language, Type};
use crate::expression::Step;
use crate::{Nature, Sought};

/// Members that only wrap the contents of `std::array`.
const ARRAY_STORAGE: &[&str] = &["_M_elems", "__elems_"];
/// Crates whose types are used through their methods alone.
const RUST_LIBRARIES: &[&[u8]] = &[b"core", b"alloc", b"std", b"hashbrown", b"lock_api", b"parking_lot"];
/// The fields in which those libraries' cells, locks and counted boxes keep the program's value.
const RUST_CONTENTS: &[&str] = &["value", "data"];
/// Locks that say nothing of what they guard.
const LOCKS: &[&str] = &[
    "pthread_mutex_t",
    "pthread_rwlock_t",
    "pthread_spinlock_t",
    "mtx_t",
    "GMutex",
    "omp_lock_t",
    "mutex",
    "recursive_mutex",
    "timed_mutex",
    "recursive_timed_mutex",
    "shared_mutex",
    "shared_timed_mutex",
    "Mutex",
    "Mutex<()>",
    "RwLock<()>",
];
const MOST_BIT_FIELDS: usize = 4;

pub struct Part<'a> {
    pub of_type: Type<'a>,
    pub steps: Vec<Step>,
    /// How far into the part the offset lies.
    pub offset: u64,
    pub nature: Nature,
    /// The way to the only lock of the innermost structure on the path that has one.
    pub lock: Option<Vec<Step>>,
}

/// What a path makes of a field.
pub(super) enum Showing {
    As(String),
    /// It passes through, as for a base class.
    Unwritten,
    Private,
}

impl<'a> Type<'a> {
    /// The type of the innermost part that holds `offset`, and the offset in that.
    pub fn part_at(&self, offset: u64) -> (Self, u64) {
        let part = self.part(offset, Sought::Data);
        (part.of_type, part.offset)
    }

    /// The innermost part that holds `offset`.
    pub fn part(&self, offset: u64, sought: Sought) -> Part<'a> {
        let mut part =
            Part { of_type: self.clone(), steps: Vec::new(), offset, nature: Nature::Plain, lock: None };
        for _ in 0..DEEPEST {
            if part.of_type.is_volatile() {
                part.nature = Nature::Volatile;
            }
            let inner = match part.of_type.tag() {
                _ if part.of_type.is_atomic() => None,
                gimli::DW_TAG_array_type => part.enter_array(),
                _ if part.of_type.is_structure() => part.enter_structure(sought),
                _ => None,
            };
            let Some(inner) = inner else { break };
            (part.of_type, part.offset) = inner;
        }
        part
    }

    pub(super) fn is_rust_library(&self) -> bool {
        let entry = self.underlying();
        let outermost = || entry.enclosing().last()?.name();
        entry.unit.language() == Some(Language::Rust)
            && outermost().is_some_and(|name| RUST_LIBRARIES.contains(&name.bytes()))
    }

    pub(super) fn showing(&self, field: &Field) -> Showing {
        let Some(name) = field.name.as_deref().filter(|name| !ARRAY_STORAGE.contains(name)) else {
            return Showing::Unwritten;
        };
        match name.strip_prefix("__") {
            _ if self.is_rust_library() => {
                if RUST_CONTENTS.contains(&name) {
                    Showing::Unwritten
                } else {
                    Showing::Private
                }
            }
            // A field of a tuple, or what GCC calls a lambda's capture.
            Some(rest) if rest.parse::<u32>().is_ok() || self.is_closure() => Showing::As(rest.to_owned()),
            Some(_) => Showing::Private,
            None if name.starts_with("_M_") || field.is_virtual_table() => Showing::Private,
            None => Showing::As(name.to_owned()),
        }
    }
}

impl<'a> Part<'a> {
    fn enter_array(&mut self) -> Option<(Type<'a>, u64)> {
        let (element, dimensions) = self.of_type.dimensions()?;
        let mut offset = self.offset;
        for dimension in dimensions {
            self.steps.push(Step::Index(offset.checked_div(dimension.stride)?));
            offset %= dimension.stride;
        }
        Some((element, offset))
    }

    fn enter_structure(&mut self, sought: Sought) -> Option<(Type<'a>, u64)> {
        let fields: Vec<_> = self.of_type.fields().collect();
        // A lock of the program's own is often a structure around one word.
        if sought == Sought::Lock && matches!(&fields[..], [only] if only.size <= 8) {
            return None;
        }
        let mut locks = fields.iter().filter(|field| field.of_type.is_called(LOCKS));
        if let (Some(lock), None) = (locks.next(), locks.next())
            && !lock.holds(self.offset)
            && let Showing::As(name) = self.of_type.showing(lock)
        {
            self.lock = Some([&self.steps[..], &[Step::Field(name)]].concat());
        }
        let holders: Vec<_> = fields.iter().filter(|field| field.holds(self.offset)).collect();
        if holders.len() > 1 && holders.iter().all(|field| field.is_bit_field) {
            let mut names: Vec<_> = holders.iter().filter_map(|field| field.name.as_deref()).collect();
            if names.len() > MOST_BIT_FIELDS {
                names.splice(MOST_BIT_FIELDS - 1.., ["..."]);
            }
            self.steps.push(Step::Field(format!("{{{}}}", names.join(", "))));
            (self.nature, self.offset) = (Nature::BitFields, 0);
            return None;
        }
        // An empty base class shares its address with a member, and a field of unknown size ends at the next.
        let field = holders.into_iter().max_by_key(|field| (field.offset, field.size))?;
        if field.is_virtual_table() {
            self.nature = Nature::VirtualTable;
        }
        match self.of_type.showing(field) {
            Showing::As(name) => self.steps.push(Step::Field(name)),
            Showing::Unwritten => {}
            Showing::Private => return None,
        }
        Some((field.of_type.clone(), self.offset - field.offset))
    }
}
