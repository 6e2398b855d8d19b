//! Where the standard libraries keep their atomic operations.
//!
//! Invariant: only paths and names from the debug information are used, so no source need be present.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use memchr::memmem;

use crate::Atomicity;
use crate::dwarf::Language;

/// Headers of libstdc++ and libc++ that hold nothing but atomic operations and their helpers.
const ATOMIC_HEADERS: &[&str] =
    &["atomic", "atomic_base.h", "atomic_word.h", "atomicity.h", "atomic_support.h", "__atomic"];

/// Functions elsewhere in those libraries that call a builtin directly.
const ATOMIC_HELPERS: &[&[u8]] = &[
    // `shared_ptr`
    b"_M_release",
    b"_M_get_use_count",
    b"_M_add_ref_lock_nothrow",
    // The copy-on-write `string`
    b"_M_is_leaked",
    b"_M_is_shared",
    // `atomic::wait`
    b"_M_waiting",
    b"_M_do_spin",
    b"_M_do_spin_v",
    b"_M_do_spin_until",
    b"_S_do_spin",
    b"_S_do_spin_v",
];

/// How the names of atomic functions start, in whichever file the line table puts them.
const CPP_PREFIXES: &[&[u8]] = &[
    b"__atomic_",
    b"__cxx_atomic_",
    b"__libcpp_atomic_",
    b"__libcpp_acquire_load",
    b"__libcpp_relaxed_",
    b"__gthread_",
];
const RUST_FUNCTIONS: &[&[u8]] = &[b"atomic_load", b"atomic_store"];

/// Whose file an instruction comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// A standard library's atomic operations.
    Atomics,
    /// The rest of C++'s standard library.
    Standard,
    /// Another installed library.
    System,
    Program,
}

impl Origin {
    pub fn of(path: &Path) -> Self {
        let has = |part: &str| memmem::find(path.as_os_str().as_bytes(), part.as_bytes()).is_some();
        if path.ends_with("core/src/sync/atomic.rs") {
            Self::Atomics
        } else if has("/include/") && has("/c++/") {
            let is_atomic =
                path.iter().rev().take(2).any(|part| ATOMIC_HEADERS.iter().any(|name| part == *name));
            if is_atomic { Self::Atomics } else { Self::Standard }
        } else if has("/usr/include/") || has("/usr/local/include/") || path.starts_with("/usr/lib") {
            Self::System
        } else {
            Self::Program
        }
    }

    pub fn is_standard(self) -> bool {
        matches!(self, Self::Atomics | Self::Standard)
    }
}

/// The verdict on a move in one of the files of `Origin::Atomics`.
pub fn judge(function: &[u8], store: bool) -> Atomicity {
    // GCC fetches the argument of `flag.store(*p)` inside the inlined function. Its atomic loads, on the
    // other hand, always carry the position of their own builtin.
    if function == b"store" && !store { Atomicity::Plain } else { Atomicity::Atomic }
}

pub fn is_atomic_function(name: &[u8], origin: Origin, language: Language) -> bool {
    match language {
        Language::Rust => RUST_FUNCTIONS.contains(&name),
        Language::Cpp => {
            CPP_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
                || (origin == Origin::Standard && ATOMIC_HELPERS.contains(&name))
        }
        Language::C | Language::Other => false,
    }
}

/// Whether C++ whose source we cannot read is likely to call the builtins itself.
pub fn may_use_builtins(function: &[u8], path: &Path, origin: Origin) -> bool {
    let says_atomic = |name: &[u8]| memmem::find(&name.to_ascii_lowercase(), b"atomic").is_some();
    let is_header = path.extension().is_none_or(|extension| extension.as_bytes().starts_with(b"h"));
    origin == Origin::System
        || says_atomic(function)
        || (is_header && path.file_name().is_some_and(|name| says_atomic(name.as_bytes())))
}

/// When LLVM moves or folds an atomic load, it may credit it to the code around, which for the atomics inside
/// Rust's own library is more of that library. The functions that read for the program are left out.
pub fn may_hide_load(function: &[u8], path: &Path) -> bool {
    const READERS: &[&[u8]] = &[b"read", b"read_volatile", b"read_unaligned", b"get", b"replace"];
    let has = |part: &str| memmem::find(path.as_os_str().as_bytes(), part.as_bytes()).is_some();
    ["library/core/src/", "library/alloc/src/", "library/std/src/"].into_iter().any(has)
        && !READERS.contains(&function)
}
