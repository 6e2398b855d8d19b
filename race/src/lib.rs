//! Happens-before race detection: vector clocks with scalar epochs (FastTrack, by Flanagan and Freund)
//! over shadow memory that is exact to the byte.
//!
//! Unlike FastTrack's, a record names the bytes and the stack of its access, and a write leaves earlier
//! reads in place. [`emit`] handles the common race-free cases in machine code, and [`Races::access`]
//! is its twin for all of them.
//!
//! Invariant: every record in shadow memory is a true fact about an access, and is stored whole. So
//! threads that update one cell at once may lose a record, but never invent a race.
//! Gives up, and counts in [`Losses`]: history at a reset, and races with a thread whose slot was taken.

mod atomic;
mod check;
mod clock;
pub mod emit;
mod lease;
mod mapping;
mod marks;
mod objects;
mod ranges;
mod record;
mod sets;
mod shadow;
mod slots;
mod thread;
mod transitions;
mod update;
mod walk;

use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::sync::{Mutex, MutexGuard, PoisonError};

pub use atomic::AtomicHistory;
pub use check::{Access, Conflict, Earlier, Outcome, Run};
pub use clock::Clock;
pub use lease::{Leasable, Lease};
pub use objects::{Layout, Objects};
pub use record::{Context, Epoch, Kind};
pub use slots::{Losses, Moment};
pub use thread::Thread;

use sets::Sets;
use shadow::Shadow;
use slots::Slots;

/// When the detector has to tidy up. Tests shrink these.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The last clock of a slot, if its bits allow that many, after which its thread moves to another.
    pub clock: u32,
    /// How many slots may be held by ended threads, or used up, before some are taken back.
    pub idle_slots: usize,
    /// The words of sets that are made before the first collection.
    pub set_words: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Self { clock: u32::MAX, idle_slots: 128, set_words: 1 << 17 }
    }
}

pub struct Races {
    shadow: Shadow,
    sets: Sets,
    slots: Mutex<Slots>,
    limits: Limits,
    /// Threads take turns, so one may rearrange a cell that all of them read to suit itself.
    serial: bool,
    /// Counts resets. A clock from before one is empty.
    generation: AtomicU32,
    /// Counts resets and collections. A set's handle from before one means nothing.
    set_generation: AtomicU32,
    wants_reset: AtomicBool,
}

impl Races {
    pub fn new(serial: bool, limits: Limits) -> io::Result<Self> {
        Ok(Self {
            shadow: Shadow::new()?,
            sets: Sets::new(limits.set_words)?,
            slots: Mutex::new(Slots::new()),
            limits,
            serial,
            generation: AtomicU32::new(0),
            set_generation: AtomicU32::new(0),
            wants_reset: AtomicBool::new(false),
        })
    }

    /// Whether [`Races::tidy`] should be called soon.
    #[inline]
    pub fn wants_tidying(&self) -> bool {
        self.wants_reset.load(Relaxed) || self.sets.wants_collection()
    }

    /// No other thread may be inside the detector or its emitted code, and each must call
    /// [`Races::resume`] before it goes on.
    pub fn tidy(&self) {
        if self.wants_reset.load(Relaxed) {
            lock(&self.slots).losses.resets += 1;
            self.reset();
        } else if self.sets.wants_collection() {
            self.sets.collect(&self.shadow);
            self.set_generation.fetch_add(1, Relaxed);
        }
    }

    /// Forgets every access and every clock, on the terms of [`Races::tidy`].
    pub fn reset(&self) {
        self.shadow.clear_records();
        self.sets.clear();
        lock(&self.slots).reset();
        self.generation.fetch_add(1, Relaxed);
        self.set_generation.fetch_add(1, Relaxed);
        self.wants_reset.store(false, Relaxed);
    }

    /// Takes the counts so far.
    pub fn take_losses(&self) -> Losses {
        let unshadowed = self.shadow.take_failures();
        Losses { unshadowed, ..std::mem::take(&mut lock(&self.slots).losses) }
    }

    /// For a profile of the detector itself.
    pub fn figures(&self) -> [(&'static str, u64); 4] {
        [
            ("bytes of shadow memory in use", self.shadow.resident_bytes()),
            ("bytes of sets in use", self.sets.bytes()),
            ("collections of sets, and resets", self.set_generation.load(Relaxed).into()),
            ("entries in a vector clock", lock(&self.slots).width() as u64),
        ]
    }

    /// A word for each 16 bytes of memory, zero at first, which is the caller's to use.
    #[inline]
    pub fn note(&self, address: u64) -> Option<&AtomicU64> {
        Some(self.shadow.chunk(address)?.note(address))
    }

    /// As [`Races::note`], but `None` where nothing nearby has been noted or accessed.
    #[inline]
    pub fn existing_note(&self, address: u64) -> Option<&AtomicU64> {
        Some(self.shadow.existing_chunk(address)?.note(address))
    }
}

/// A panic ends the process, so a poisoned lock is never seen.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
