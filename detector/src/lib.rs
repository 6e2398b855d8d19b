//! The [`vm::Tool`] that finds thread errors: it turns library calls, system calls, atomic instructions
//! and client requests into events for `race` and `locks`, and what they find into `reports`.
//!
//! Invariant: no memory access is checked until the process starts its second thread. Locks and heap
//! blocks are followed from the first instruction.

#![forbid(unsafe_code)]

mod access;
mod annotations;
mod atomics;
mod callbacks;
mod calls;
mod checks;
mod classify;
mod constants;
mod contracts;
mod descriptors;
mod event;
mod functions;
mod heap;
mod intervals;
mod modules;
mod private_slots;
mod report;
mod reuse;
mod runtimes;
mod scopes;
mod sync;
mod syscalls;
mod threads;
mod tool;

use std::io;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Mutex, MutexGuard, PoisonError};

use race::{Limits, Objects, Races};
use reports::Reporter;
use vm::Schedule;

pub use tool::Settings;

pub struct Detector {
    settings: Settings,
    reporter: Reporter,
    races: Races,
    checks: Option<checks::Checks>,
    /// Threads run at once, so an atomic instruction may see a release that came after its event.
    parallel: bool,
    threaded: AtomicBool,
    modules: Mutex<modules::Modules>,
    threads: Mutex<threads::Threads>,
    large_blocks: Mutex<heap::LargeBlocks>,
    /// What allocators have mapped.
    arenas: Mutex<intervals::Intervals>,
    objects: Objects<sync::Object>,
    annotations: annotations::Annotations,
    order: sync::LockOrder,
    rust_code: Mutex<sync::RustCode>,
    waits: Mutex<sync::Waits>,
    descriptors: Mutex<descriptors::Descriptors>,
    seen: Mutex<report::Seen>,
    debuginfod: report::Debuginfod,
    guessed_hand_offs: AtomicU64,
}

impl Detector {
    pub fn new(settings: Settings, reporter: Reporter, schedule: Schedule) -> io::Result<Self> {
        let parallel = schedule == Schedule::Parallel;
        Ok(Self {
            settings,
            reporter,
            races: Races::new(!parallel, Limits::default())?,
            checks: None,
            parallel,
            threaded: AtomicBool::new(false),
            modules: Mutex::default(),
            threads: Mutex::default(),
            large_blocks: Mutex::default(),
            arenas: Mutex::default(),
            objects: Objects::new()?,
            annotations: annotations::Annotations::default(),
            order: sync::LockOrder::default(),
            rust_code: Mutex::default(),
            waits: Mutex::default(),
            descriptors: Mutex::default(),
            seen: Mutex::default(),
            debuginfod: report::Debuginfod::from_environment(),
            guessed_hand_offs: AtomicU64::new(0),
        })
    }
}

/// A panic ends the process, so a poisoned lock is never seen.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
