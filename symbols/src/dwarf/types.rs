//! The types of variables: which part lies at an offset, and whether it is atomic.
//!
//! Invariant: a path stops where going on would be a guess (a union, an enum of Rust's) or would name what
//! the programmer never wrote (the insides of `std::vector`).

use std::fmt::Write;
use std::iter::successors;

use gimli::DwTag;

use super::Entry;

/// Bounds every descent through types, which damage can make circular.
const DEEPEST: usize = 32;

const ALIASES: &[DwTag] = &[
    gimli::DW_TAG_typedef,
    gimli::DW_TAG_const_type,
    gimli::DW_TAG_volatile_type,
    gimli::DW_TAG_restrict_type,
    gimli::DW_TAG_atomic_type,
];
const FIELDS: &[DwTag] = &[gimli::DW_TAG_member, gimli::DW_TAG_inheritance];

/// Members that only wrap the contents of `std::array`.
const ARRAY_STORAGE: &[&[u8]] = &[b"_M_elems", b"__elems_"];
/// Types of Rust's that only wrap their contents.
const CELLS: &[&[u8]] = &[b"UnsafeCell<", b"SyncUnsafeCell<", b"Cell<", b"ManuallyDrop<"];

#[derive(Clone)]
pub struct Type<'a>(Entry<'a>);

impl<'a> Entry<'a> {
    pub fn type_of(&self) -> Option<Type<'a>> {
        self.origins().find_map(|entry| entry.follow(gimli::DW_AT_type)).map(Type)
    }
}

impl<'a> Type<'a> {
    /// C's `_Atomic`, which before DWARF 5 shows only in the names of `<stdatomic.h>`'s typedefs.
    pub fn is_atomic(&self) -> bool {
        self.aliases().any(|entry| match entry.tag() {
            gimli::DW_TAG_atomic_type => true,
            gimli::DW_TAG_typedef => entry.name().is_some_and(|name| name.starts_with(b"atomic_")),
            _ => false,
        })
    }

    /// What a pointer points to, or an array's element.
    pub fn target(&self) -> Option<Self> {
        let entry = self.underlying();
        matches!(entry.tag(), gimli::DW_TAG_pointer_type | gimli::DW_TAG_array_type)
            .then(|| entry.type_of())?
    }

    /// A member, also one of an anonymous structure or union.
    pub fn member(&self, name: &[u8]) -> Option<Entry<'a>> {
        let mut pending = vec![self.clone()];
        for _ in 0..DEEPEST {
            for field in pending.pop()?.underlying().children(FIELDS) {
                match field.name() {
                    Some(found) if found.bytes() == name => return Some(field),
                    Some(_) => {}
                    None => pending.extend(field.type_of()),
                }
            }
        }
        None
    }

    /// The innermost part that holds `offset`, and the way to it, such as `.entries[3].hits`.
    pub fn part_at(&self, mut offset: u64) -> (Self, String) {
        let (mut part, mut path) = (self.clone(), String::new());
        for _ in 0..DEEPEST {
            let entry = part.underlying();
            let inner = match entry.tag() {
                _ if part.is_atomic() => None,
                gimli::DW_TAG_array_type => element_at(&entry, offset, &mut path),
                gimli::DW_TAG_structure_type | gimli::DW_TAG_class_type => {
                    field_at(&entry, offset, &mut path)
                }
                _ => None,
            };
            let Some(inner) = inner else { break };
            (part, offset) = inner;
        }
        (part, path)
    }

    fn size(&self) -> Option<u64> {
        let (mut part, mut count) = (self.clone(), 1u64);
        for _ in 0..DEEPEST {
            let entry = part.underlying();
            if let Some(size) = entry.number(gimli::DW_AT_byte_size) {
                return count.checked_mul(size);
            }
            match entry.tag() {
                gimli::DW_TAG_array_type => count = product(count, &dimensions(&entry))?,
                gimli::DW_TAG_pointer_type | gimli::DW_TAG_reference_type => return count.checked_mul(8),
                _ => return None,
            }
            part = entry.type_of()?;
        }
        None
    }

    /// This type, then what each typedef and qualifier stands for.
    fn aliases(&self) -> impl Iterator<Item = Entry<'a>> + use<'a> {
        let next =
            |entry: &Entry<'a>| ALIASES.contains(&entry.tag()).then(|| entry.follow(gimli::DW_AT_type))?;
        successors(Some(self.0.clone()), next).take(DEEPEST)
    }

    fn underlying(&self) -> Entry<'a> {
        self.aliases().last().unwrap_or_else(|| self.0.clone())
    }
}

/// The length of each dimension, outermost first.
fn dimensions(array: &Entry) -> Vec<Option<u64>> {
    let length = |range: Entry| {
        range.number(gimli::DW_AT_count).or_else(|| range.number(gimli::DW_AT_upper_bound)?.checked_add(1))
    };
    array.children(&[gimli::DW_TAG_subrange_type]).take(DEEPEST).map(length).collect()
}

fn product(first: u64, lengths: &[Option<u64>]) -> Option<u64> {
    lengths.iter().try_fold(first, |product, &length| product.checked_mul(length?))
}

fn element_at<'a>(array: &Entry<'a>, mut offset: u64, path: &mut String) -> Option<(Type<'a>, u64)> {
    let (element, dimensions) = (array.type_of()?, dimensions(array));
    let size = element.size()?;
    for inner in 1..=dimensions.len() {
        let stride = product(size, &dimensions[inner..])?;
        write!(path, "[{}]", offset.checked_div(stride)?).ok()?;
        offset %= stride;
    }
    Some((element, offset))
}

fn field_at<'a>(structure: &Entry<'a>, offset: u64, path: &mut String) -> Option<(Type<'a>, u64)> {
    // An empty base class shares its address with a member, so the last match wins.
    let (field, inner) = (structure.children(FIELDS))
        .filter_map(|field| {
            let (start, size) = placement(&field)?;
            let inner = offset.checked_sub(start).filter(|&inner| inner < size)?;
            Some((field, inner))
        })
        .max_by_key(|(_, inner)| std::cmp::Reverse(*inner))?;
    let is_cell = structure.name().is_some_and(|name| CELLS.iter().any(|cell| name.starts_with(cell)));
    if let Some(name) = field.name().filter(|name| !is_cell && !ARRAY_STORAGE.contains(&name.bytes())) {
        let name = String::from_utf8_lossy(&name);
        let tuple_index = name.strip_prefix("__").filter(|index| index.parse::<u32>().is_ok());
        let is_private = tuple_index.is_none() && (name.starts_with("_M_") || name.starts_with("__"));
        if is_private || structure.name().is_some_and(|name| is_rust_atomic(&name)) {
            return None;
        }
        write!(path, ".{}", tuple_index.unwrap_or(&name)).ok()?;
    }
    Some((field.type_of()?, inner))
}

fn is_rust_atomic(name: &[u8]) -> bool {
    let kinds: [&[u8]; 11] =
        [b"<", b"Bool", b"Ptr<", b"Usize", b"Isize", b"U8", b"I8", b"U32", b"I32", b"U64", b"I64"];
    name.strip_prefix(b"Atomic").is_some_and(|rest| kinds.iter().any(|kind| rest.starts_with(kind)))
}

/// A field's offset and size, in bytes.
fn placement(field: &Entry) -> Option<(u64, u64)> {
    if let Some(first_bit) = field.number(gimli::DW_AT_data_bit_offset) {
        let bits = field.number(gimli::DW_AT_bit_size)?.checked_add(first_bit % 8)?;
        return Some((first_bit / 8, bits.div_ceil(8)));
    }
    // Only a flexible array has no size, and it runs to the end.
    Some((field.number(gimli::DW_AT_data_member_location)?, field.type_of()?.size().unwrap_or(u64::MAX)))
}
