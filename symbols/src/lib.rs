//! Functions, lines and variables, read lazily from ELF and DWARF.
//!
//! Invariants: every address is one of the ELF file's own virtual addresses, without load bias, apart from those
//! in [`Memory`] and [`Registers`]. The crate
//! runs inside the guest's process, so it keeps no descriptor open and starts no thread or process. Damaged
//! debug information costs answers, never the run.

#![deny(unsafe_code)]

mod atomics;
mod demangle;
mod describe;
mod dwarf;
mod elf;
mod expression;
mod locate;
#[allow(unsafe_code)]
mod mapping;
mod mentions;
mod module;
mod search;
mod source;
mod symtab;
mod unwind;

use std::path::PathBuf;

pub use demangle::demangle;
pub use module::Module;
pub use search::{Root, Search};
pub use symtab::Function;
pub use unwind::{Cfa, CfaRegister, CfaRow, FunctionExtent, Registers};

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
    /// What qualifies a C++ `function` that has no linker name to say so, such as `main::{lambda}`.
    pub scope: Option<String>,
    /// The name as the linker knows it.
    pub mangled: Option<String>,
    /// The full path at the time of the build.
    pub file: Option<PathBuf>,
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
    /// The innermost part at the address; all of the variable if its type is unknown.
    pub part: Name,
}

/// Some memory, as the program's source would name it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Name {
    /// Such as `cache->entries[3].hits`.
    pub expression: String,
    /// How far into what that names the address lies.
    pub offset: u64,
    /// `expression` is not the memory, but a container or a pointer that leads to its block.
    pub is_owner: bool,
    pub nature: Nature,
    /// The only lock in the nearest enclosing structure that has one.
    pub lock_beside: Option<String>,
}

/// What a declaration says that may explain a race.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Nature {
    #[default]
    Plain,
    Volatile,
    /// Several that share the byte.
    BitFields,
    /// An object's pointer to its virtual functions.
    VirtualTable,
}

/// What is expected at an address. A lock is named as a whole, and by its pointer if it has no other name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sought {
    Data,
    Lock,
}

/// The memory of the running program.
pub trait Memory {
    fn word(&self, address: u64) -> Option<u64>;
    /// The heap block that holds `address`.
    fn block_at(&self, address: u64) -> Option<std::ops::Range<u64>>;
}

/// A call that has not returned.
#[derive(Clone, Copy, Debug)]
pub struct Call {
    /// Of the instruction that it has reached.
    pub address: u64,
    /// What was added to its module's addresses.
    pub bias: u64,
    /// Its canonical frame address.
    pub base: u64,
    pub registers: Registers,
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
