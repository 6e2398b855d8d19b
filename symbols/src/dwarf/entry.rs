//! One debugging information entry, and the references that lead from it.
//!
//! Invariant: a missing attribute and a damaged one both read as `None`.

use std::iter::{from_fn, successors};
use std::ops::Range;

use gimli::{AttributeValue, DebuggingInformationEntry, DwAt, DwTag, Operation};

use super::{Home, Unit};
use crate::mapping::Bytes;

/// An inlined call leads to an abstract definition and on to a declaration. Link-time optimisation adds more.
const LONGEST_ORIGIN_CHAIN: usize = 8;

#[derive(Clone)]
pub struct Entry<'a> {
    pub unit: Unit<'a>,
    pub(super) raw: DebuggingInformationEntry<Bytes>,
}

impl<'a> Entry<'a> {
    pub fn name(&self) -> Option<Bytes> {
        self.origins().find_map(|entry| entry.string(gimli::DW_AT_name))
    }

    pub fn linkage_name(&self) -> Option<Bytes> {
        self.origins().find_map(|entry| {
            entry.string(gimli::DW_AT_linkage_name).or_else(|| entry.string(gimli::DW_AT_MIPS_linkage_name))
        })
    }

    pub fn declaration_line(&self) -> Option<u64> {
        self.origins().find_map(|entry| entry.number(gimli::DW_AT_decl_line))
    }

    /// This entry, then those that it completes and inherits attributes from.
    pub fn origins(&self) -> impl Iterator<Item = Self> + use<'a> {
        let next = |entry: &Self| {
            entry.follow(gimli::DW_AT_abstract_origin).or_else(|| entry.follow(gimli::DW_AT_specification))
        };
        successors(Some(self.clone()), next).take(LONGEST_ORIGIN_CHAIN)
    }

    pub(super) fn tag(&self) -> DwTag {
        self.raw.tag()
    }

    pub(super) fn string(&self, name: DwAt) -> Option<Bytes> {
        self.unit.raw().attr_string(self.raw.attr_value(name)?).ok()
    }

    pub(super) fn number(&self, name: DwAt) -> Option<u64> {
        self.raw.attr_value_raw(name)?.udata_value()
    }

    pub(super) fn follow(&self, name: DwAt) -> Option<Self> {
        match self.raw.attr_value(name)? {
            AttributeValue::UnitRef(offset) => self.unit.entry(offset),
            AttributeValue::DebugInfoRef(offset) => self.unit.info.entry(self.unit.data.home, offset),
            AttributeValue::DebugInfoRefSup(offset) => self.unit.info.entry(Home::Supplementary, offset),
            _ => None,
        }
    }

    pub(super) fn ranges(&self) -> impl Iterator<Item = Range<u64>> + use<'a> {
        let (info, mut ranges) = (self.unit.info, self.unit.raw().die_ranges(&self.raw).unwrap_or_default());
        from_fn(move || ranges.next().ok()?).filter_map(|range| info.live_code(range))
    }

    /// A variable's address, if it is fixed.
    pub(super) fn static_address(&self) -> Option<u64> {
        let unit = self.unit.raw();
        let mut operations =
            self.raw.attr(gimli::DW_AT_location)?.exprloc_value()?.operations(unit.encoding());
        let address = match operations.next().ok()?? {
            Operation::Address { address } => address,
            Operation::AddressIndex { index } => unit.address(index).ok()?,
            _ => return None,
        };
        // With more operations it is a value, such as that of a pointer to the variable.
        operations.next().ok()?.is_none().then_some(address)
    }

    pub(super) fn children(&self, wanted: &'static [DwTag]) -> impl Iterator<Item = Self> + use<'a> {
        self.descendants(wanted).filter(|(depth, _)| *depth == 1).map(|(_, entry)| entry)
    }

    /// The entries below this one that have one of the `wanted` tags, in order, each with its depth.
    pub(super) fn descendants(
        &self,
        wanted: &'static [DwTag],
    ) -> impl Iterator<Item = (isize, Self)> + use<'a> {
        let (unit, start) = (self.unit, self.raw.offset());
        let mut entries = unit.data.raw.entries_raw(Some(start)).ok();
        from_fn(move || {
            let entries = entries.as_mut()?;
            loop {
                let (offset, depth) = (entries.next_offset(), entries.next_depth());
                if depth <= 0 && offset != start {
                    return None;
                }
                let Some(abbreviation) = entries.read_abbreviation().ok()? else { continue };
                let (tag, specifications) = (abbreviation.tag(), abbreviation.attributes());
                if depth == 0 || !wanted.contains(&tag) {
                    entries.skip_attributes(specifications).ok()?;
                    continue;
                }
                let mut attributes = Vec::new();
                entries.read_attributes(specifications, &mut attributes).ok()?;
                let raw =
                    DebuggingInformationEntry::new(tag, abbreviation.has_children(), attributes, offset);
                return Some((depth, Self { unit, raw }));
            }
        })
        .fuse()
    }
}
