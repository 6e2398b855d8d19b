//! The locks that a thread held in the past: a ring of its latest acquisitions and releases.
//!
//! Invariant: one thread writes, with plain stores, and never waits. A reader on any thread copies the
//! ring and then discards what the writer may have overwritten meanwhile, as with a sequence lock.
//! So an answer is exact or absent.
//! Gives up: times before the last `CAPACITY` changes, and times when an outer lock of a deep nest had
//! been held since before them.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize, fence};
use std::sync::{Arc, OnceLock};

use rustc_hash::FxHashMap;

use crate::{Hold, LockId, Mode, Site};

/// The ring is allocated 4 KiB at a time, so that a short-lived thread costs little.
const CHUNK: usize = 128;
const CHUNKS: usize = 32;
const CAPACITY: usize = CHUNK * CHUNKS;

/// A handle on one thread's past, which stays valid after the thread and its [`Held`](crate::Held) end.
#[derive(Clone, Debug)]
pub struct History(Arc<Ring>);

impl History {
    /// The locks held once every change up to and including `time` was made, oldest first.
    /// `None` if that is too long ago to know.
    pub fn at(&self, time: u64) -> Option<Vec<Hold>> {
        let (events, complete) = self.0.read();
        let events = &events[..events.partition_point(|event| event.time <= time)];
        let Some(last) = events.last() else {
            return complete.then(Vec::new);
        };

        let mut held = FxHashMap::default();
        for (index, event) in events.iter().enumerate() {
            let lock = event.hold.lock;
            match event.change {
                Change::Acquired => _ = held.insert(lock, (index, event.hold)),
                Change::Reminder => _ = held.entry(lock).or_insert((index, event.hold)),
                Change::Released => _ = held.remove(&lock),
            }
        }
        let mut held: Vec<_> = held.into_values().collect();
        // A lock known only from a reminder is older than any whose acquisition is still in the ring.
        held.sort_unstable_by_key(|&(index, _)| (events[index].change == Change::Acquired, index));
        (held.len() == last.holding).then(|| held.into_iter().map(|(_, hold)| hold).collect())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Change {
    Acquired,
    Released,
    /// The lock is still held. This keeps a long hold known after its acquisition has left the ring.
    Reminder,
}

/// The writing end of a [`History`].
#[derive(Debug, Default)]
pub(crate) struct Recorder {
    ring: Arc<Ring>,
    written: usize,
    reminded_at: usize,
}

impl Recorder {
    pub fn history(&self) -> History {
        History(Arc::clone(&self.ring))
    }

    /// Appends a change after which the thread is `holding` so many locks.
    #[inline]
    pub fn record(&mut self, time: u64, change: Change, hold: &Hold, holding: usize) {
        // A reader that sees any of this event must also see that its slot was up for reuse.
        fence(Release);
        self.ring.slot(self.written).store(&Event { time, change, hold: *hold, holding });
        self.written += 1;
        self.ring.written.store(self.written, Release);
    }

    #[inline]
    pub fn wants_reminder(&self) -> bool {
        self.written - self.reminded_at >= CAPACITY / 8
    }

    #[cold]
    pub fn remind<'a>(&mut self, time: u64, holds: impl Iterator<Item = &'a Hold>, holding: usize) {
        holds.for_each(|hold| self.record(time, Change::Reminder, hold, holding));
        self.reminded_at = self.written;
    }
}

#[derive(Debug, Default)]
struct Ring {
    written: AtomicUsize,
    chunks: [OnceLock<Box<[Slot; CHUNK]>>; CHUNKS],
}

impl Ring {
    #[inline]
    fn slot(&self, index: usize) -> &Slot {
        let allocate = || Box::new(std::array::from_fn(|_| Slot::default()));
        &self.chunks[index / CHUNK % CHUNKS].get_or_init(allocate)[index % CHUNK]
    }

    /// The events that remain, oldest first, and whether they are all there ever were.
    fn read(&self) -> (Vec<Event>, bool) {
        let end = self.written.load(Acquire);
        let start = end.saturating_sub(CAPACITY);
        let mut events: Vec<_> = (start..end).map(|index| self.slot(index).load()).collect();
        fence(Acquire);
        // One more, for the event that the writer may be in the middle of.
        let first_intact = (self.written.load(Relaxed) + 1).saturating_sub(CAPACITY);
        events.drain(..first_intact.min(end) - start);
        (events, first_intact == 0)
    }
}

struct Event {
    time: u64,
    change: Change,
    hold: Hold,
    holding: usize,
}

#[derive(Debug, Default)]
struct Slot {
    time: AtomicU64,
    lock: AtomicU64,
    address: AtomicU64,
    site: AtomicU32,
    /// From the top: the number of locks held (29 bits), the change (2) and whether it is shared (1).
    packed: AtomicU32,
}

impl Slot {
    #[inline]
    fn store(&self, event: &Event) {
        let shared = u32::from(event.hold.mode == Mode::Shared);
        self.time.store(event.time, Relaxed);
        self.lock.store(event.hold.lock.0, Relaxed);
        self.address.store(event.hold.address, Relaxed);
        self.site.store(event.hold.site.0, Relaxed);
        self.packed.store((event.holding as u32) << 3 | (event.change as u32) << 1 | shared, Relaxed);
    }

    fn load(&self) -> Event {
        let packed = self.packed.load(Relaxed);
        Event {
            time: self.time.load(Relaxed),
            change: [Change::Acquired, Change::Released, Change::Reminder][packed as usize >> 1 & 3],
            hold: Hold {
                lock: LockId(self.lock.load(Relaxed)),
                address: self.address.load(Relaxed),
                mode: if packed & 1 == 1 { Mode::Shared } else { Mode::Exclusive },
                site: Site(self.site.load(Relaxed)),
            },
            holding: packed as usize >> 3,
        }
    }
}
