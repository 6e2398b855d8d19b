//! The types of variables: their sizes, fields and elements, and whether they are atomic.

use std::iter::successors;

use gimli::DwTag;

use super::Entry;

/// Bounds every descent through types, which damage can make circular.
pub(super) const DEEPEST: usize = 32;

/// Of a field whose class is defined in another unit. It reaches to the next field.
const UNKNOWN_SIZE: u64 = u64::MAX - 1;

const ALIASES: &[DwTag] = &[
    gimli::DW_TAG_typedef,
    gimli::DW_TAG_const_type,
    gimli::DW_TAG_volatile_type,
    gimli::DW_TAG_restrict_type,
    gimli::DW_TAG_atomic_type,
];
const FIELDS: &[DwTag] = &[gimli::DW_TAG_member, gimli::DW_TAG_inheritance];

#[derive(Clone)]
pub struct Type<'a>(Entry<'a>);

/// Tells apart the types of all modules. Two units' copies of one type differ.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct TypeId(usize, usize);

/// A member or a base class.
pub(super) struct Field<'a> {
    pub name: Option<String>,
    pub of_type: Type<'a>,
    pub offset: u64,
    /// `u64::MAX` for a flexible array, which runs to the end.
    pub size: u64,
    pub is_bit_field: bool,
}

pub(super) struct Dimension {
    pub length: Option<u64>,
    /// In bytes.
    pub stride: u64,
}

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

    pub fn id(&self) -> TypeId {
        let entry = self.underlying();
        TypeId(std::ptr::from_ref(entry.unit.data).addr(), entry.raw.offset().0)
    }

    pub fn is_structure(&self) -> bool {
        matches!(self.tag(), gimli::DW_TAG_structure_type | gimli::DW_TAG_class_type)
    }

    pub fn has_virtual_functions(&self) -> bool {
        self.underlying().raw.has_attr(gimli::DW_AT_containing_type)
    }

    pub fn is_closure(&self) -> bool {
        self.underlying().is_closure()
    }

    /// Whether it is a structure that ends in an array of no stated length.
    pub fn is_flexible(&self) -> bool {
        self.is_structure() && self.fields().last().is_some_and(|field| field.size == u64::MAX)
    }

    pub(super) fn tag(&self) -> DwTag {
        self.underlying().tag()
    }

    pub(super) fn is_volatile(&self) -> bool {
        self.aliases().any(|entry| entry.tag() == gimli::DW_TAG_volatile_type)
    }

    /// Whether it, or a typedef on the way to it, has one of these names.
    pub(super) fn is_called(&self, names: &[&str]) -> bool {
        self.aliases()
            .filter_map(|entry| entry.name())
            .any(|name| names.iter().any(|one| one.as_bytes() == name.bytes()))
    }

    /// A generic type's first argument.
    pub(super) fn parameter(&self) -> Option<Self> {
        self.underlying().children(&[gimli::DW_TAG_template_type_parameter]).next()?.type_of()
    }

    pub(super) fn fields(&self) -> impl Iterator<Item = Field<'a>> + use<'a> {
        self.underlying().children(FIELDS).filter_map(|entry| Field::new(&entry))
    }

    /// An array's element, and its dimensions, outermost first.
    pub(super) fn dimensions(&self) -> Option<(Self, Vec<Dimension>)> {
        let array = self.underlying();
        let (element, lengths) = (array.type_of()?, lengths(&array));
        let size = element.size()?;
        let dimension = |index: usize| {
            Some(Dimension { length: lengths[index], stride: product(size, &lengths[index + 1..])? })
        };
        Some((element, (0..lengths.len()).map(dimension).collect::<Option<_>>()?))
    }

    pub fn size(&self) -> Option<u64> {
        let (mut part, mut count) = (self.clone(), 1u64);
        for _ in 0..DEEPEST {
            let entry = part.underlying();
            if let Some(size) = entry.number(gimli::DW_AT_byte_size) {
                return count.checked_mul(size);
            }
            match entry.tag() {
                gimli::DW_TAG_array_type => count = product(count, &lengths(&entry))?,
                gimli::DW_TAG_pointer_type
                | gimli::DW_TAG_reference_type
                | gimli::DW_TAG_rvalue_reference_type => return count.checked_mul(8),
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

    pub(super) fn underlying(&self) -> Entry<'a> {
        self.aliases().last().unwrap_or_else(|| self.0.clone())
    }
}

/// The length of each dimension, outermost first.
fn lengths(array: &Entry) -> Vec<Option<u64>> {
    let length = |range: Entry| {
        range.number(gimli::DW_AT_count).or_else(|| range.number(gimli::DW_AT_upper_bound)?.checked_add(1))
    };
    array.children(&[gimli::DW_TAG_subrange_type]).take(DEEPEST).map(length).collect()
}

fn product(first: u64, lengths: &[Option<u64>]) -> Option<u64> {
    lengths.iter().try_fold(first, |product, &length| product.checked_mul(length?))
}

impl<'a> Field<'a> {
    fn new(entry: &Entry<'a>) -> Option<Self> {
        let (of_type, bits) = (entry.type_of()?, entry.number(gimli::DW_AT_bit_size));
        let (offset, size) = match entry.number(gimli::DW_AT_data_bit_offset) {
            Some(first_bit) => (first_bit / 8, bits?.checked_add(first_bit % 8)?.div_ceil(8)),
            None => {
                let unsized_field =
                    if of_type.tag() == gimli::DW_TAG_array_type { u64::MAX } else { UNKNOWN_SIZE };
                (entry.number(gimli::DW_AT_data_member_location)?, of_type.size().unwrap_or(unsized_field))
            }
        };
        let name = entry.name().map(|name| String::from_utf8_lossy(&name).into_owned());
        Some(Self { name, of_type, offset, size, is_bit_field: bits.is_some() })
    }

    pub fn holds(&self, offset: u64) -> bool {
        offset.checked_sub(self.offset).is_some_and(|inner| inner < self.size)
    }

    pub fn is_virtual_table(&self) -> bool {
        self.name.as_ref().is_some_and(|name| name.starts_with("_vptr"))
    }
}
