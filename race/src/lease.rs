//! Leases, which let emitted code make the atomic operations that pass nothing between threads.
//!
//! A thread that has acquired a location has nothing to learn from it until another thread comes. If it
//! has released to it too, and learnt nothing since, a further release adds only its own epoch. So Rust
//! leaves two words in the object, and emitted code replaces one with the record of each operation.
//!
//! Invariant: whoever visits an object in Rust takes both words back first, and adds them to its state.
//! Gives up: threads beyond the first slots get no leases.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use crate::clock::Clock;
use crate::record::{Context, Epoch, Kind, Record};
use crate::{Access, AtomicHistory, Thread};

/// What emitted code and Rust both know of a thread's atomic operations.
#[derive(Clone, Copy)]
pub(crate) enum Note {
    /// A lease for loads is the thread's if it is of its slot, and of this epoch or a later one.
    LoadsSince,
    /// The same for stores: the epoch in which it last learnt something.
    StoresSince,
    /// The count of resets, as a lease has it.
    Generation,
    LatestAddress,
    /// The size of a load that may have seen a later release than it acquired, or zero.
    UnsureSize,
    /// That load's [`Lease`].
    UnsureLease,
}

/// An object's state that may be an atomic location's.
pub trait Leasable {
    fn atomic(&mut self) -> Option<(&mut Clock, &mut AtomicHistory)>;
}

#[derive(Default)]
#[repr(C)]
pub struct Lease {
    /// By kind, the holder's latest access, or zero. It has no context if Rust has seen it.
    pub(crate) latest: [AtomicU64; 2],
    /// Zero if there is no lease. Else a byte for the widest access of each kind, and above them the count of resets.
    pub(crate) terms: AtomicU32,
}

impl Lease {
    /// The thread knows all that has been released to the location, and may load and store so many bytes
    /// with no further check. It may store only if it is about to release, and has not ticked yet.
    #[inline(always)]
    pub fn grant(&self, thread: &Thread, [loaded, stored]: [u8; 2]) {
        if thread.epoch.is_short() {
            let seen = Record::new(thread.epoch, 0, Context(0)).0;
            self.latest[Kind::Read as usize].store(seen, Relaxed);
            self.latest[Kind::Write as usize].store(if stored != 0 { seen } else { 0 }, Relaxed);
            self.terms
                .store(thread.generation << 16 | u32::from(u16::from_le_bytes([loaded, stored])), Relaxed);
        }
    }

    #[inline(always)]
    pub(crate) fn take_back(&self, serial: bool, value: &mut Option<impl Leasable>) {
        if self.terms.load(Relaxed) == 0 {
            return;
        }
        self.terms.store(0, Relaxed);
        for kind in [Kind::Write, Kind::Read] {
            let word = &self.latest[kind as usize];
            let record = Record(if serial { word.load(Relaxed) } else { word.swap(0, Relaxed) });
            word.store(0, Relaxed);
            if record.context().0 != 0
                && let Some((clock, history)) = value.as_mut().and_then(Leasable::atomic)
            {
                history.add(kind, record, |earlier| earlier.slot() == record.epoch().slot());
                if kind == Kind::Write {
                    clock.raise(record.epoch());
                }
            }
        }
    }

    /// Whether nobody else has been here since the thread was.
    pub(crate) fn is_held_by(&self, thread: &Thread) -> bool {
        let epoch = Record(self.latest[Kind::Read as usize].load(Relaxed)).epoch();
        epoch.slot() == thread.epoch.slot()
            && u64::from(epoch.0) >= thread.memory.note(Note::LoadsSince).load(Relaxed)
    }
}

impl Thread {
    pub(crate) fn begin_leases(&self) {
        let since = if self.epoch.is_short() { self.epoch } else { Epoch(u32::MAX) };
        self.memory.note(Note::LoadsSince).store(since.0.into(), Relaxed);
        self.memory.note(Note::StoresSince).store(since.0.into(), Relaxed);
        self.memory.note(Note::Generation).store((self.generation as u16).into(), Relaxed);
    }

    #[inline(always)]
    pub(crate) fn learnt(&self) {
        if self.epoch.is_short() {
            self.memory.note(Note::StoresSince).store(self.epoch.0.into(), Relaxed);
        }
    }

    /// The address of the thread's latest atomic operation.
    pub fn latest_atomic(&self) -> u64 {
        self.memory.note(Note::LatestAddress).load(Relaxed)
    }

    #[inline(always)]
    pub fn note_atomic(&self, address: u64) {
        self.memory.note(Note::LatestAddress).store(address, Relaxed);
    }

    /// When threads run at once, the latest atomic operation may load what is released after its event.
    #[inline(always)]
    pub fn note_unsure_load(&self, size: u64, lease: &Lease) {
        self.memory.note(Note::UnsureSize).store(size, Relaxed);
        self.memory.note(Note::UnsureLease).store(&raw const *lease as u64, Relaxed);
    }

    #[inline(always)]
    pub fn has_unsure_load(&self) -> bool {
        self.memory.note(Note::UnsureSize).load(Relaxed) != 0
    }

    /// The load, and the address of its lease.
    #[inline]
    pub(crate) fn take_unsure_load(&self) -> (Access, u64) {
        let size = self.memory.note(Note::UnsureSize).load(Relaxed);
        self.memory.note(Note::UnsureSize).store(0, Relaxed);
        let access = Access { kind: Kind::Read, address: self.latest_atomic(), size };
        (access, self.memory.note(Note::UnsureLease).load(Relaxed))
    }
}
