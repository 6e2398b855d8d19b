//! Functions, lines and variables, read lazily from ELF and DWARF.
//!
//! Invariants: every address is one of the ELF file's own virtual addresses, without load bias. The crate
//! runs inside the guest's process, so it keeps no descriptor open and starts no thread or process. Damaged
//! debug information costs answers, never the run.

#![deny(unsafe_code)]

mod atomics;
mod demangle;
mod describe;
mod dwarf;
mod elf;
mod locate;
#[allow(unsafe_code)]
mod mapping;
mod module;
mod source;
mod symtab;
mod unwind;

pub use demangle::demangle;
pub use module::Module;
pub use symtab::Function;
pub use unwind::{Cfa, CfaRegister, CfaRow, FunctionExtent};

/// Why a file could not be opened as a module.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error("not an x86-64 ELF file")]
    NotElf,
}

/// One function that is active at an address.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Frame {
    /// Demangled, without Rust's hash.
    pub function: Option<String>,
    /// The name as the linker knows it.
    pub mangled: Option<String>,
    /// The full path at the time of the build.
    pub file: Option<String>,
    pub line: Option<u32>,
    pub column: Option<u32>,
    /// Whether this function was inlined into the next frame.
    pub inlined: bool,
}

/// The global or function static that holds an address.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Variable {
    /// The whole variable, demangled.
    pub name: String,
    /// How far into the variable the address lies.
    pub offset: u64,
    /// The size of the whole variable.
    pub size: u64,
    /// The innermost part at the address, such as `cache.entries[3].hits`; `name` if the type is unknown.
    pub path: String,
}

/// What an instruction does with its memory operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Access {
    /// Whether it stores; otherwise it loads.
    pub store: bool,
    /// The operand's size in bytes.
    pub size: u8,
    /// The operand's address, if the instruction alone fixes it (RIP-relative or absolute).
    pub global: Option<u64>,
}

/// What the source meant by a move, which on x86-64 looks the same whether or not it is atomic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Atomicity {
    Atomic,
    /// An ordinary or volatile access.
    Plain,
    /// An ordinary load by its position, but where an atomic one that lost its own position would be.
    Doubtful,
    /// The evidence is missing or ambiguous.
    Unknown,
}
