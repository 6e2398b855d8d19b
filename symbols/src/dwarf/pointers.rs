//! The pointers inside an object, and how its programmer would write going through each.
//!
//! Invariant: a library's private pointer is written only where its type gives it a syntax, as `std::vector`
//! and `Arc` do. Any other is still listed, since it shows who owns the memory.
//! Gives up: pointers in unions and in Rust's enums, apart from `Option`.

use super::parts::Showing;
use super::{Language, Type};
use crate::expression::Step;

/// For one type, with each element of its arrays counted.
const MOST_POINTERS: usize = 1024;
/// Types nest far less, and the limit also bounds what circular ones cost.
const MOST_TYPES: usize = 512;
const DEEPEST: usize = 16;

/// By how their names start, types whose first pointer leads to their elements, or to their one value.
const SEQUENCES: &[&str] = &["vector<", "basic_string<", "span<", "basic_string_view<", "Vec<"];
const SMART_POINTERS: &[&str] = &[
    "unique_ptr<",
    "shared_ptr<",
    "reference_wrapper<",
    "atomic<",
    "Arc<",
    "Rc<",
    "NonNull<",
    "Pin<",
    "MutexGuard<",
    "RwLockReadGuard<",
    "RwLockWriteGuard<",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Manner {
    /// To one object, or to the first of several.
    Pointer,
    /// To one object, as a smart pointer or a reference of Rust's is.
    Single,
    /// It is written as the object itself.
    Reference,
    Elements,
    /// What it leads to has no name.
    Private,
}

#[derive(Clone)]
pub struct Pointer<'a> {
    pub offset: u64,
    /// To the pointer, or to the library's object that has it.
    pub steps: Vec<Step>,
    pub manner: Manner,
    /// `None` for `void`.
    pub target: Option<Type<'a>>,
}

impl<'a> Type<'a> {
    pub fn pointers(&self) -> Vec<Pointer<'a>> {
        self.pointers_within(DEEPEST, &mut { MOST_TYPES })
    }

    fn pointers_within(&self, depth: usize, budget: &mut usize) -> Vec<Pointer<'a>> {
        let only = |manner| {
            let target = self.underlying().type_of();
            let is_code = target.as_ref().is_some_and(|target| target.tag() == gimli::DW_TAG_subroutine_type);
            if is_code { Vec::new() } else { vec![Pointer { offset: 0, steps: Vec::new(), manner, target }] }
        };
        match self.tag() {
            // Only Rust names its pointer types, and its raw ones start with a star.
            gimli::DW_TAG_pointer_type
                if self.underlying().name().is_some_and(|name| !name.starts_with(b"*")) =>
            {
                only(Manner::Single)
            }
            gimli::DW_TAG_pointer_type => only(Manner::Pointer),
            gimli::DW_TAG_reference_type | gimli::DW_TAG_rvalue_reference_type => only(Manner::Reference),
            _ if depth == 0 || *budget == 0 => Vec::new(),
            gimli::DW_TAG_array_type => self.pointers_of_elements(depth - 1, budget).unwrap_or_default(),
            _ if self.is_structure() => self.pointers_of_structure(depth - 1, budget),
            _ => Vec::new(),
        }
    }

    fn pointers_of_elements(&self, depth: usize, budget: &mut usize) -> Option<Vec<Pointer<'a>>> {
        let (element, dimensions) = self.dimensions()?;
        let mut pointers = element.pointers_within(depth, budget);
        for dimension in dimensions.iter().rev() {
            let indexes = 0..dimension.length.unwrap_or(0).min(MOST_POINTERS as u64);
            let copies = indexes.flat_map(|index| {
                let offset = index.wrapping_mul(dimension.stride);
                pointers.iter().map(move |pointer| pointer.clone().within(offset, Some(Step::Index(index))))
            });
            pointers = copies.take(MOST_POINTERS).collect();
        }
        Some(pointers)
    }

    fn pointers_of_structure(&self, depth: usize, budget: &mut usize) -> Vec<Pointer<'a>> {
        *budget -= 1;
        let name = self.underlying().name();
        let is = |start: &&str| name.as_ref().is_some_and(|name| name.starts_with(start.as_bytes()));
        let is_rust = self.underlying().unit.language() == Some(Language::Rust);
        if is_rust && is(&"Option<") {
            // Only then is `Some` the value itself, with no tag before it.
            let value = self.parameter().filter(|value| value.size() == self.size());
            return value.map(|value| value.pointers_within(depth, budget)).unwrap_or_default();
        }
        let mut pointers = Vec::new();
        for field in self.fields().filter(|field| !field.is_virtual_table()) {
            let inner = field.of_type.pointers_within(depth, budget);
            if inner.is_empty() {
                continue;
            }
            let showing = self.showing(&field);
            let adopt = |pointer: Pointer<'a>| match &showing {
                Showing::As(name) if is_rust && name == "data_ptr" => {
                    Pointer { manner: Manner::Elements, ..pointer }.within(field.offset, None)
                }
                Showing::As(name) => pointer.within(field.offset, Some(Step::Field(name.clone()))),
                Showing::Unwritten => pointer.within(field.offset, None),
                Showing::Private => Pointer { steps: Vec::new(), manner: Manner::Private, ..pointer }
                    .within(field.offset, None),
            };
            pointers.extend(inner.into_iter().take(MOST_POINTERS - pointers.len()).map(adopt));
        }
        let Some(first) = pointers.first().filter(|first| first.manner == Manner::Private).cloned() else {
            return pointers;
        };
        if SEQUENCES.iter().any(is) && !is(&"vector<bool") {
            // Rust's `Vec` points to bytes, whatever it holds.
            let target = if is_rust { self.parameter() } else { first.target };
            vec![Pointer { manner: Manner::Elements, target, ..first }]
        } else if SMART_POINTERS.iter().any(is) {
            let is_array = self.parameter().is_some_and(|value| value.tag() == gimli::DW_TAG_array_type);
            vec![Pointer {
                manner: if is_array && !is_rust { Manner::Elements } else { Manner::Single },
                ..first
            }]
        } else {
            pointers
        }
    }
}

impl Pointer<'_> {
    fn within(mut self, offset: u64, step: Option<Step>) -> Self {
        self.offset = self.offset.wrapping_add(offset);
        self.steps.splice(..0, step);
        self
    }
}
