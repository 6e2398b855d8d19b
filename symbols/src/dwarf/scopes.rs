//! What a unit has at each address: functions, the calls inlined into them, and static variables.
//!
//! Invariant: one pass over the unit finds its functions. A function's inlined calls are read only when an
//! address falls inside it.

use std::cell::OnceCell;
use std::ops::Range;

use gimli::UnitOffset;
use rustc_hash::FxHashMap;

use super::lines::narrow;
use super::{Entry, MOST_RANGES, Position, Unit};

#[derive(Default)]
pub struct Scopes {
    /// In order of address. A function with a cold part comes twice.
    functions: Vec<Function>,
    statics: FxHashMap<u64, UnitOffset>,
}

struct Function {
    range: Range<u64>,
    offset: UnitOffset,
    /// Callers come before their callees.
    inlined: OnceCell<Vec<Inlined>>,
}

struct Inlined {
    range: Range<u64>,
    depth: isize,
    offset: UnitOffset,
}

impl<'a> Unit<'a> {
    /// The function at `address`, then each call inlined into it there, the innermost last.
    pub fn scopes_at(self, address: u64) -> Vec<Entry<'a>> {
        let tree = self.tree();
        tree.offsets_at(address).into_iter().filter_map(|offset| tree.entry(offset)).collect()
    }

    pub fn innermost_scope(self, address: u64) -> Option<Entry<'a>> {
        let tree = self.tree();
        tree.entry(tree.offsets_at(address).pop()?)
    }

    /// The variable that starts at `address`, if this unit defines it.
    pub fn variable_at(self, address: u64) -> Option<Entry<'a>> {
        let tree = self.tree();
        tree.entry(*tree.scopes().statics.get(&address)?)
    }

    fn offsets_at(self, address: u64) -> Vec<UnitOffset> {
        let functions = &self.scopes().functions;
        let before = &functions[..functions.partition_point(|function| function.range.start <= address)];
        let Some(function) = before.last().filter(|function| function.range.contains(&address)) else {
            return Vec::new();
        };
        let (mut offsets, mut depth) = (vec![function.offset], 0);
        for call in function.inlined.get_or_init(|| self.read_inlined(function)) {
            if call.range.contains(&address) && call.depth > depth {
                offsets.push(call.offset);
                depth = call.depth;
            }
        }
        offsets
    }

    fn read_inlined(self, function: &Function) -> Vec<Inlined> {
        (self.entry(function.offset).iter())
            .flat_map(|entry| entry.descendants(&[gimli::DW_TAG_inlined_subroutine]))
            .flat_map(|(depth, call)| {
                let offset = call.raw.offset();
                call.ranges().map(move |range| Inlined { range, depth, offset })
            })
            .take(MOST_RANGES)
            .filter(|call| call.range.start < function.range.end && function.range.start < call.range.end)
            .collect()
    }

    fn scopes(self) -> &'a Scopes {
        self.data.scopes.get_or_init(|| {
            let mut scopes = Scopes::default();
            let wanted = &[gimli::DW_TAG_subprogram, gimli::DW_TAG_variable];
            for (_, entry) in self.root().iter().flat_map(|root| root.descendants(wanted)) {
                let offset = entry.raw.offset();
                if entry.tag() == gimli::DW_TAG_variable {
                    scopes.statics.extend(entry.static_address().map(|address| (address, offset)));
                } else {
                    let ranges = entry.ranges().take(MOST_RANGES - scopes.functions.len());
                    scopes.functions.extend(ranges.map(|range| Function {
                        range,
                        offset,
                        inlined: OnceCell::new(),
                    }));
                }
            }
            scopes.functions.sort_by_key(|function| function.range.start);
            scopes
        })
    }
}

impl Entry<'_> {
    /// Where an inlined call was written.
    pub fn call_position(&self) -> Option<Position> {
        let number = |name| self.number(name).map(narrow);
        Some(Position {
            file: number(gimli::DW_AT_call_file)?,
            line: number(gimli::DW_AT_call_line).unwrap_or(0),
            column: number(gimli::DW_AT_call_column).unwrap_or(0),
        })
    }
}
