//! The namespaces, types and functions that enclose an entry.
//!
//! Invariant: entries have no link to their parents, so one pass over a unit records them, when first asked.

use std::iter::successors;

use gimli::{DwTag, UnitOffset};

use super::{Entry, Unit};

/// Those that can hold a type or a function.
const SCOPES: &[DwTag] = &[
    gimli::DW_TAG_namespace,
    gimli::DW_TAG_structure_type,
    gimli::DW_TAG_class_type,
    gimli::DW_TAG_union_type,
    gimli::DW_TAG_enumeration_type,
    gimli::DW_TAG_subprogram,
    gimli::DW_TAG_lexical_block,
    gimli::DW_TAG_inlined_subroutine,
];
const DEEPEST: usize = 32;

/// Each scope that is inside another, with that other, in order of offset.
pub type Parents = Vec<(UnitOffset, UnitOffset)>;

impl<'a> Unit<'a> {
    fn parents(self) -> &'a Parents {
        self.data.parents.get_or_init(|| {
            let (mut parents, mut open) = (Parents::new(), Vec::<(isize, UnitOffset)>::new());
            for (depth, entry) in self.root().iter().flat_map(|root| root.descendants(SCOPES)) {
                open.truncate(open.partition_point(|&(outer, _)| outer < depth));
                parents.extend(open.last().map(|&(_, parent)| (entry.raw.offset(), parent)));
                open.push((depth, entry.raw.offset()));
            }
            parents
        })
    }
}

impl<'a> Entry<'a> {
    /// What a type or a function was declared in, innermost first.
    pub(super) fn enclosing(&self) -> impl Iterator<Item = Self> + use<'a> {
        let parent = |entry: &Self| {
            let declaration = entry.origins().last()?;
            let parents = declaration.unit.parents();
            let index = parents.binary_search_by_key(&declaration.raw.offset(), |&(child, _)| child).ok()?;
            declaration.unit.entry(parents[index].1)
        };
        successors(parent(self), parent).take(DEEPEST)
    }

    /// What qualifies a C++ function's name, such as `app::Pool` or `main::{lambda}`.
    pub fn qualifier(&self) -> Option<String> {
        let name = |scope: Self| match scope.name() {
            _ if scope.is_closure() => Some("{lambda}".to_owned()),
            name => Some(String::from_utf8_lossy(&name?).into_owned()),
        };
        let mut names: Vec<_> = self.enclosing().filter_map(name).collect();
        names.reverse();
        (!names.is_empty()).then(|| names.join("::"))
    }

    /// Whether this is the type of a C++ lambda, which Clang gives no members but its captures.
    pub(super) fn is_closure(&self) -> bool {
        let is_call = |function: Self| function.name().is_some_and(|name| name.starts_with(b"operator()"));
        self.name().is_none_or(|name| name.starts_with(b"<lambda"))
            && match self.tag() {
                gimli::DW_TAG_class_type => true,
                gimli::DW_TAG_structure_type => self.children(&[gimli::DW_TAG_subprogram]).any(is_call),
                _ => false,
            }
    }
}
