//! Runs an x86-64 Linux program inside this process, under a JIT, for a [`Tool`] to observe.
//!
//! [`run`] loads a [`Program`] and never returns. Each guest thread is a host thread that moves between
//! the code cache and [`thread::Thread`], and runs only while the scheduler gives it a permit.
//!
//! Invariant: the engine knows nothing of races, locks or debug information, and has no thread of its own.

mod addr;
mod cache;
mod computed;
mod cpu;
mod detour;
mod engine;
mod gate;
mod guest;
mod hidden;
mod host;
mod launch;
mod loader;
pub mod memory;
mod process;
mod regions;
mod runs;
mod sched;
mod signal;
mod sites;
mod stacks;
mod stats;
mod syscall;
mod thread;
mod tool;
mod translate;
mod unwind;
mod vcpu;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use addr::GuestAddr;
pub use cpu::{TOOL_WORDS, tool_word};
pub use gate::CodeAddr;
pub use guest::{Guest, StackFrame};
pub use hidden::StandardError;
pub use host::file::{File, is_stream, socket_addresses};
pub use host::vector::with_vector_state_saved;
pub use launch::{
    Handover, INTERNAL_ERROR, Launch, LaunchError, StartUp, internal_error, on_internal_error,
    require_address_space, run,
};
pub use loader::{LoadError, Program};
pub use process::with_spare_descriptors;
pub use regions::Attributes;
pub use sched::Schedule;
pub use stacks::{Activation, LiveStack, StackId};
pub use syscall::table::{DescriptorEffect, Syscall};
pub use tool::{
    Access, AccessKind, Call, Ending, Hook, Leftover, Mapping, NewThread, Operand, Place, Routines, Run,
    Shortfall, SystemCall, ThreadId, Tool, Watch,
};

/// A panic ends the process, so a poisoned lock is never seen.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
