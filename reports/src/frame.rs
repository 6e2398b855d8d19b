//! Stack frames, and which of them a programmer would call their own.
//!
//! Invariant: a stack is innermost first, and an inlined call is a frame of its own.

use serde::{Deserialize, Serialize};

pub type Stack = Vec<Frame>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Frame {
    /// Demangled.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub function: Option<String>,
    /// What qualifies a `function` that has no linker name to say so, such as `main::{lambda}`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scope: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mangled: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<u32>,
    /// In bytes, from 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub column: Option<u32>,
    /// The function was inlined into the next frame's.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub inlined: bool,
    /// The path of the program or library.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub module: Option<String>,
    /// The instruction's address as the module's file gives it, or in memory if there is no module.
    pub offset: u64,
    /// The frame belongs to the C library or the loader.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub runtime: bool,
    /// The text of the line. The reporter fills it in for the frames that it quotes, so that a saved
    /// finding needs no source tree.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
}

/// Parts of the paths under which compilers keep the sources of standard libraries.
const STANDARD_SOURCES: &[&str] =
    &["/include/c++/", "/lib/gcc/", "/lib/clang/", "/lib/rustlib/", "/libstdc++-v3/", "/rust/deps/"];
const STANDARD_ROOTS: &[&str] =
    &["/usr/include/", "/rustc/", "library/std/src/", "library/core/src/", "library/alloc/src/"];
const STANDARD_MODULES: &[&str] = &["libstdc++.so", "libc++.so", "libc++abi.so", "libgcc_s.so", "libstd-"];
/// Functions that the toolchain puts in a program, with no source.
const GENERATED: &[&str] = &["_start", "__rust_try"];
/// How the standard libraries' names start, in Rust and as C++ mangles them.
const STANDARD_NAMES: &[&str] = &["std::", "core::", "alloc::", "_ZSt", "_ZNSt", "_ZNKSt"];

impl Frame {
    pub fn new(function: impl Into<String>, file: impl Into<String>, line: u32) -> Self {
        Self { function: Some(function.into()), file: Some(file.into()), line: Some(line), ..Self::default() }
    }

    /// The file and line, if both are known. Line 0 is DWARF's "no line".
    pub(crate) fn position(&self) -> Option<(&str, u32)> {
        Some((self.file.as_deref()?, self.line.filter(|&line| line > 0)?))
    }

    pub fn qualified_function(&self) -> Option<String> {
        let function = self.function.as_deref()?;
        Some(self.scope.as_ref().map_or_else(|| function.to_owned(), |scope| format!("{scope}::{function}")))
    }

    /// Whether the frame is in the C library or in a language's standard library. Unrelated bugs meet in
    /// `std::vector::push_back` as they do in `memcpy`, so neither is the place to point at.
    pub fn is_library(&self) -> bool {
        self.runtime || self.is_annotation() || self.is_standard()
    }

    fn is_standard(&self) -> bool {
        let file = self.file.as_deref().unwrap_or_default();
        let module = base_name(self.module.as_deref().unwrap_or_default());
        // This is asked of every frame many times, and `contains` is slow to start.
        let mut tails = (0..file.len()).map(|at| &file.as_bytes()[at..]).filter(|tail| tail[0] == b'/');
        self.function.as_deref().is_some_and(|function| GENERATED.contains(&function))
            || STANDARD_ROOTS.iter().any(|root| file.starts_with(root))
            || tails.any(|tail| STANDARD_SOURCES.iter().any(|part| tail.starts_with(part.as_bytes())))
            || STANDARD_MODULES.iter().any(|name| module.starts_with(name))
    }

    /// Without debug information, only its name tells the library code that was compiled into a program.
    fn has_standard_name(&self) -> bool {
        let mut names = self.function.iter().chain(&self.mangled).map(|name| name.trim_start_matches('<'));
        self.file.is_none() && names.any(|name| STANDARD_NAMES.iter().any(|start| name.starts_with(start)))
    }

    /// Whether it is in our own header or crate, through which programs describe their locks.
    pub(crate) fn is_annotation(&self) -> bool {
        self.file.as_deref().is_some_and(|file| base_name(file) == "unsnarl.h")
            || self.function.as_deref().is_some_and(|function| function.starts_with("unsnarl_annotate::"))
    }
}

/// The index of the frame that a report points at: the innermost that is the programmer's own.
pub(crate) fn site_index(stack: &[Frame]) -> Option<usize> {
    let own = stack.iter().position(|frame| !frame.is_library());
    own.or_else(|| stack.iter().position(|frame| !frame.runtime)).or((!stack.is_empty()).then_some(0))
}

pub(crate) fn site(stack: &[Frame]) -> Option<&Frame> {
    site_index(stack).map(|index| &stack[index])
}

/// The function that a thread was given to run, if the stack goes back to the library code that called it.
pub(crate) fn outermost_own_function(stack: &[Frame]) -> Option<String> {
    let is_own = |frame: &Frame| !frame.is_library() && !frame.has_standard_name();
    let index = stack.iter().rposition(is_own).filter(|index| index + 1 < stack.len())?;
    stack[index].qualified_function()
}

pub(crate) fn base_name(path: &str) -> &str {
    path.rsplit_once('/').map_or(path, |(_, name)| name)
}

pub(crate) fn without_parameters(function: &str) -> &str {
    let name = function.strip_suffix(" const").unwrap_or(function);
    if !name.ends_with(')') || name.ends_with("operator()") {
        return function;
    }
    let mut depth = 0;
    for (index, byte) in name.bytes().enumerate().rev() {
        depth += i32::from(byte == b')') - i32::from(byte == b'(');
        if depth == 0 && index > 0 {
            return &name[..index];
        }
    }
    function
}
