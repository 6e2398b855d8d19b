//! Which plain moves each of C's atomic operations can compile to.
//!
//! Invariant: an operation that we do not recognise may both load and store.

use std::ops::BitOr;

/// The moves that a piece of source can stand for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Effects {
    pub loads: bool,
    pub stores: bool,
    /// Assembly, or a macro that we could not find: anything may be in it.
    pub opaque: bool,
}

const BUILTIN_PREFIXES: &[&[u8]] = &[b"__atomic_", b"__c11_atomic_", b"__sync_", b"__scoped_atomic_"];

/// By a word in the operation's name; the first match counts. A read-modify-write is a locked instruction,
/// but may be a loop that starts with a plain load.
const OPERATIONS: &[(&str, Effects)] = &[
    ("fence", Effects::NONE),
    ("synchronize", Effects::NONE),
    ("lock_free", Effects::NONE),
    ("load", Effects::LOADS),
    ("store", Effects::STORES),
    ("init", Effects::STORES),
    ("clear", Effects::STORES),
    ("lock_release", Effects::STORES),
    ("fetch", Effects::LOADS),
    ("exchange", Effects::LOADS),
    ("swap", Effects::LOADS),
    ("test_and_set", Effects::LOADS),
];

impl Effects {
    pub const NONE: Self = Self { loads: false, stores: false, opaque: false };
    pub const LOADS: Self = Self { loads: true, ..Self::NONE };
    pub const STORES: Self = Self { stores: true, ..Self::NONE };
    pub const BOTH: Self = Self { loads: true, stores: true, opaque: false };
    pub const OPAQUE: Self = Self { opaque: true, ..Self::NONE };

    /// Of a compiler's builtin or of inline assembly.
    pub fn of_builtin(name: &[u8]) -> Option<Self> {
        if matches!(name, b"asm" | b"__asm" | b"__asm__") {
            return Some(Self::OPAQUE);
        }
        let operation = BUILTIN_PREFIXES.iter().find_map(|prefix| name.strip_prefix(*prefix))?;
        Some(Self::of_operation(operation).unwrap_or(Self::BOTH))
    }

    /// Of one of the generic functions of `<stdatomic.h>`.
    pub fn of_generic(name: &[u8]) -> Option<Self> {
        Self::of_operation(name.strip_prefix(b"atomic_")?)
    }

    /// Of the statement after `#pragma omp atomic`, given the directive or the operand of `_Pragma`.
    pub fn of_pragma(text: &[u8]) -> Option<Self> {
        let mut clauses = openmp_words(text)?;
        (clauses.next()? == b"atomic").then(|| {
            let by_clause = clauses.find_map(|clause| (clause == b"write").then_some(Self::STORES));
            by_clause.unwrap_or(Self::LOADS)
        })
    }

    pub fn has(self, store: bool) -> bool {
        if store { self.stores } else { self.loads }
    }

    fn of_operation(name: &[u8]) -> Option<Self> {
        let name = str::from_utf8(name).ok()?;
        OPERATIONS.iter().find(|(word, _)| name.contains(word)).map(|&(_, effects)| effects)
    }
}

impl BitOr for Effects {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self {
            loads: self.loads | other.loads,
            stores: self.stores | other.stores,
            opaque: self.opaque | other.opaque,
        }
    }
}

/// The words after `omp`, if `text` is an OpenMP directive.
pub fn openmp_words(text: &[u8]) -> Option<impl Iterator<Item = &[u8]>> {
    let mut words = (text.split(|byte| !byte.is_ascii_alphanumeric() && *byte != b'_'))
        .filter(|word| !word.is_empty() && word != b"pragma");
    (words.next()? == b"omp").then_some(words)
}

/// Whether `name` is `_Atomic` or one of the typedefs of `<stdatomic.h>`.
pub fn is_atomic_type(name: &[u8]) -> bool {
    const BASIC: &[&[u8]] = &[b"bool", b"char", b"schar", b"short", b"int", b"long", b"llong", b"flag"];
    name == b"_Atomic"
        || name.strip_prefix(b"atomic_").is_some_and(|rest| {
            rest.ends_with(b"_t") || BASIC.contains(&rest.strip_prefix(b"u").unwrap_or(rest))
        })
}
