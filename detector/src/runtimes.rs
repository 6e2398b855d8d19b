//! What is known of particular libraries, where no general rule could tell their races from a program's.
//!
//! Invariant: each table names a library's own code or data, never a place that the program's may be inlined into.

use std::path::Path;

use reports::Frame;

/// Libraries whose every entry point may be called from any thread.
const THREAD_SAFE_FILES: [&str; 6] = ["libgomp", "libomp", "libiomp5", "libtbb", "libtbbmalloc", "libgcc_s"];
/// The same libraries' functions, for when they are linked into the program.
const THREAD_SAFE_SYMBOLS: [&str; 7] =
    ["gomp_", "GOMP_", "omp_fulfill_event", "__kmp", "_ZN3tbb6detail2r1", "_ZN3rml8internal", "_Unwind_"];

/// Java's virtual machine, its launcher and its core library.
const JAVA_FILES: [&str; 3] = ["libjvm", "libjli", "libjava"];

/// The standard lets threads write to these at once, and the libraries do so without a lock.
const STANDARD_STREAMS: [&str; 8] = ["cin", "cout", "cerr", "clog", "wcin", "wcout", "wcerr", "wclog"];

/// Functions that race by design, by how their names start.
const DELIBERATE: [&str; 6] = [
    // Caches that every thread fills with the same values.
    "std::ctype<char>::narrow",
    "std::ctype<char>::_M_narrow_init",
    // Reads that are thrown away unless a later atomic operation shows that nothing was written meanwhile.
    "crossbeam_deque::deque::Buffer<T>::read",
    "crossbeam_deque::deque::Stealer<T>::steal",
    "crossbeam_utils::atomic::atomic_cell::atomic_load",
    "crossbeam_utils::atomic::atomic_cell::AtomicCell<T>::load",
];

/// Rust's release profile keeps symbols but no debug information. These paths use atomic moves in shapes
/// that plain ones have too.
const LOCK_FREE: [&str; 21] = [
    "crossbeam_channel::",
    "crossbeam_deque::",
    "crossbeam_epoch::",
    "crossbeam_queue::",
    "crossbeam_skiplist::",
    "parking_lot::raw_",
    "parking_lot::condvar::",
    "parking_lot_core::",
    "rayon_core::sleep::",
    "rayon_core::latch::",
    "rayon_core::registry::WorkerThread::",
    "std::sync::mpmc::",
    "std::sys::sync::",
    "tokio::runtime::io::",
    "tokio::runtime::metrics::",
    "tokio::runtime::scheduler::inject::",
    "tokio::runtime::scheduler::multi_thread::",
    "tokio::runtime::task::list::",
    "tokio::runtime::time::",
    "tokio::sync::",
    "tokio::util::",
];
/// Functions under those paths that run the program's closures.
const CALLERS: [&str; 4] = ["block_on", "block_in_place", "send_modify", "send_if_modified"];

/// Containers and streams that libraries ship compiled, by how their mangled names start. They test a field
/// and then store to it just as a hand-off does, but have no atomic operations.
const SEQUENTIAL: [&str; 16] = [
    "_ZSt16__ostream_insert",
    "_ZNSo",
    "_ZNSi",
    "_ZNSt15basic_streambuf",
    "_ZNSt7__cxx1115basic_stringbuf",
    "_ZNSt7__cxx1112basic_string",
    "_ZNKSt7__cxx1112basic_string",
    "_ZSt18_Rb_tree_",
    "_ZSt28_Rb_tree_",
    "_ZSt29_Rb_tree_",
    "g_array_append",
    "g_hash_table_contains",
    "g_hash_table_insert",
    "g_hash_table_lookup",
    "g_ptr_array_add",
    "g_string_",
];

/// What a function's name says of the moves in it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Manner {
    #[default]
    Unknown,
    LockFree,
    Sequential,
}

impl Manner {
    /// Takes a mangled name.
    pub fn of(symbol: &str) -> Self {
        let is_listed =
            |name: &str| LOCK_FREE.iter().any(|path| name.trim_start_matches('<').starts_with(path));
        if SEQUENTIAL.iter().any(|start| symbol.starts_with(start)) {
            Self::Sequential
        } else if !CALLERS.iter().any(|caller| symbol.contains(caller))
            && is_listed(&symbols::demangle(symbol))
        {
            Self::LockFree
        } else {
            Self::Unknown
        }
    }
}

/// Whether a variable is the table of sequence locks that guard crossbeam's wide `AtomicCell`s.
pub(crate) fn is_sequence_lock(symbol: &str) -> bool {
    symbol.contains("11atomic_cell4lock5LOCKS")
}

pub(crate) fn is_thread_safe_file(path: &str) -> bool {
    is_library_among(path, &THREAD_SAFE_FILES)
}

fn is_library_among(path: &str, stems: &[&str]) -> bool {
    let name = Path::new(path).file_name().and_then(|name| name.to_str()).unwrap_or_default();
    // A Python wheel's copy has a hash after a hyphen.
    name.contains(".so") && name.split(['.', '-']).next().is_some_and(|stem| stems.contains(&stem))
}

/// Whether an access is by a threading runtime, itself or through the C library.
pub(crate) fn is_by_threading_runtime(stack: &[Frame]) -> bool {
    stack.iter().find(|frame| !frame.runtime && !frame.inlined).is_some_and(|frame| {
        let symbol = frame.mangled.as_deref().or(frame.function.as_deref()).unwrap_or_default();
        is_threading_runtime(frame.module.as_deref().unwrap_or_default(), symbol)
    })
}

/// Takes a function's file and its mangled name.
pub(crate) fn is_threading_runtime(path: &str, symbol: &str) -> bool {
    is_thread_safe_file(path) || THREAD_SAFE_SYMBOLS.iter().any(|start| symbol.starts_with(start))
}

/// Whether a conflict is among the profile counters, statistics and hints that Java's and Go's runtimes share
/// racily by design: both accesses are the runtime's, and for one of them no code of the program's is calling.
pub(crate) fn is_within_managed_runtime(stacks: &[Vec<Frame>; 2]) -> bool {
    let is_managed = |frame: &Frame| {
        frame.module.as_deref().is_none_or(|path| is_library_among(path, &JAVA_FILES))
            || is_of_go_runtime(frame)
    };
    let frames = |side: usize| stacks[side].iter().filter(|frame| !frame.runtime).map(is_managed);
    (0..2).all(|side| frames(side).next() == Some(true)) && (0..2).any(|side| frames(side).all(|is| is))
}

fn is_of_go_runtime(frame: &Frame) -> bool {
    const PACKAGES: [&str; 3] = ["runtime.", "runtime/internal/", "internal/runtime/"];
    let function = frame.function.as_deref().unwrap_or_default();
    PACKAGES.iter().any(|package| function.starts_with(package))
        && frame.file.as_deref().is_none_or(|file| file.ends_with(".go") || file.ends_with(".s"))
}

pub(crate) fn is_unwinder_file(path: &str) -> bool {
    path.contains("/libgcc_s.so")
}

/// Whether the function that made an access, apart from Rust's pointer helpers, races by design.
pub(crate) fn is_deliberate(stack: &[Frame]) -> bool {
    // This allocator looks for a header in front of every block that it frees, where a neighbour may be.
    if stack
        .first()
        .and_then(|frame| frame.module.as_deref())
        .is_some_and(|path| path.contains("/libtbbmalloc"))
    {
        return true;
    }
    let mut names = stack.iter().filter(|frame| !frame.runtime).map(|frame| frame.function.as_deref());
    let name = names.find(|name| !name.is_some_and(|name| name.starts_with("core::ptr::"))).flatten();
    name.is_some_and(|name| DELIBERATE.iter().any(|start| name.starts_with(start)))
}

/// Takes a mangled name, of libstdc++ or of libc++.
pub(crate) fn is_standard_stream(symbol: &str) -> bool {
    let name = symbol.strip_prefix("_ZSt").or_else(|| symbol.strip_prefix("_ZNSt3__1")?.strip_suffix('E'));
    name.and_then(|name| name.get(1..)).is_some_and(|name| STANDARD_STREAMS.contains(&name))
}

/// Whether an access is to a setting of a stream, which unlike output the program must guard.
pub(crate) fn is_stream_setting(stack: &[Frame]) -> bool {
    const SETTINGS: [&str; 5] = ["::setf", "::unsetf", "::precision", "::rdbuf", "::imbue"];
    let mut names = stack.iter().take(2).filter_map(|frame| frame.function.as_deref());
    names.any(|name| name.starts_with("std::") && SETTINGS.iter().any(|setting| name.contains(setting)))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each frame is `module:function`, innermost first. Generated code has neither.
    fn is_excused(stacks: [&str; 2]) -> bool {
        let frame = |text: &str| {
            let (module, function) = text.split_once(':').unzip();
            let runtime = module == Some("libc.so.6");
            Frame {
                module: module.map(Into::into),
                function: function.map(Into::into),
                runtime,
                ..Frame::default()
            }
        };
        is_within_managed_runtime(&stacks.map(|stack| stack.split(' ').map(frame).collect()))
    }

    #[test]
    fn a_managed_runtime_may_race_with_itself() {
        assert!(is_excused(["generated", "libc.so.6:memset libjvm.so:compile libc.so.6:start_thread"]));
        assert!(is_excused([
            "app:runtime.exitsyscall app:main.main",
            "app:runtime.retake app:runtime.sysmon"
        ]));
    }

    #[test]
    fn what_it_does_for_the_program_is_checked() {
        assert!(!is_excused(["generated", "libnative.so:fill generated"]));
        assert!(!is_excused(["libjvm.so:jni_GetIntArrayRegion libnative.so:fill generated"; 2]));
        assert!(!is_excused(["app:runtime.mapassign app:main.work app:runtime.goexit"; 2]));
    }
}
