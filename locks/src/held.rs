//! The locks that one thread holds now.
//!
//! Invariant: only the owning thread writes here, and no operation is linear in the number of locks
//! held. There are outer locks only while there are `INNER` inner ones, all acquired after them.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use crate::history::{Change, History, Recorder};
use crate::lockset::{Fingerprint, INNER, Lockset, OuterHolds, scramble};
use crate::{Attempt, Hold, LockId, Mode};

/// One thread's locks.
#[derive(Debug, Default)]
pub struct Held {
    /// Oldest first.
    inner: Vec<Entry>,
    outer: Outer,
    fingerprint: Fingerprint,
    seen: Seen,
    recorder: Recorder,
}

/// An acquisition made while other locks were held. Pass it to [`Order::record`](crate::Order::record).
#[derive(Debug)]
pub struct Nesting {
    pub(crate) held: Lockset,
    pub(crate) acquired: Hold,
    pub(crate) attempt: Attempt,
}

impl Nesting {
    /// The locks that recording this may add to the order.
    pub fn locks(&self) -> impl Iterator<Item = LockId> {
        self.held.inner.iter().chain([&self.acquired]).map(|hold| hold.lock)
    }
}

/// What [`Held::release`] did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Release {
    /// The thread no longer holds the lock.
    Released(Hold),
    /// One level of a recursive hold is undone, and others remain.
    StillHeld(Hold),
    NotHeld,
}

#[derive(Clone, Copy, Debug)]
struct Entry {
    hold: Hold,
    count: u32,
}

impl Held {
    pub fn new() -> Self {
        Self::default()
    }

    /// Notes a successful acquisition at `time`, which must not be less than any earlier one.
    ///
    /// Returns what the lock order has to learn from it, which is seldom anything. Acquiring a lock
    /// that is already held only raises its count.
    #[inline]
    #[must_use]
    pub fn acquire(&mut self, hold: Hold, attempt: Attempt, time: u64) -> Option<Nesting> {
        if !self.is_empty() {
            return self.acquire_nested(hold, attempt, time);
        }
        self.push(hold, time);
        None
    }

    /// Undoes one acquisition of `lock`.
    #[inline]
    pub fn release(&mut self, lock: LockId, time: u64) -> Release {
        if self.outer.len() == 0
            && let Some(entry) = self.inner.pop_if(|entry| entry.hold.lock == lock && entry.count == 1)
        {
            self.changed(Change::Released, &entry.hold, time);
            return Release::Released(entry.hold);
        }
        self.release_any(lock, time)
    }

    /// Lets go of `lock` whatever its count: it has died, or another thread has unlocked it.
    pub fn remove(&mut self, lock: LockId, time: u64) -> Option<Hold> {
        let Entry { hold, .. } = match self.inner.iter().position(|entry| entry.hold.lock == lock) {
            Some(index) => self.inner.remove(index),
            None => self.outer.remove(lock)?,
        };
        if self.outer.len() > 0 && self.inner.len() < INNER {
            self.inner.splice(..0, self.outer.pop());
        }
        self.changed(Change::Released, &hold, time);
        Some(hold)
    }

    /// Call whenever the stamp that this thread gives to [`Order::record`](crate::Order::record)
    /// changes. A nesting that is repeated under a new stamp may meet threads that it could not before.
    pub fn stamp_changed(&mut self) {
        self.seen.clear();
    }

    /// The outermost acquisition of `lock`, if the thread holds it.
    pub fn get(&self, lock: LockId) -> Option<Hold> {
        self.entry(lock).map(|entry| entry.hold)
    }

    /// How many releases it would take to let go of `lock`.
    pub fn count(&self, lock: LockId) -> u32 {
        self.entry(lock).map_or(0, |entry| entry.count)
    }

    /// The locks held, oldest first.
    pub fn iter(&self) -> impl Iterator<Item = Hold> {
        self.outer.by_age.values().chain(&self.inner).map(|entry| entry.hold)
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.inner.len() + self.outer.len()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.inner.is_empty()
    }

    /// A live view of this thread's past, which any thread may keep and read.
    pub fn history(&self) -> History {
        self.recorder.history()
    }

    fn entry(&self, lock: LockId) -> Option<&Entry> {
        self.inner.iter().rfind(|entry| entry.hold.lock == lock).or_else(|| self.outer.get(lock))
    }

    #[inline]
    fn entry_mut(&mut self, lock: LockId) -> Option<&mut Entry> {
        self.inner.iter_mut().rfind(|entry| entry.hold.lock == lock).or_else(|| self.outer.get_mut(lock))
    }

    fn acquire_nested(&mut self, hold: Hold, attempt: Attempt, time: u64) -> Option<Nesting> {
        if let Some(entry) = self.entry_mut(hold.lock) {
            entry.count = entry.count.saturating_add(1);
            return None;
        }
        // A try-lock cannot deadlock, but in a deep nest it links the outer locks to later ones.
        let matters = attempt == Attempt::Blocking || self.inner.len() == INNER;
        let is_news = matters && self.seen.insert(self.fingerprint, &hold, attempt);
        let nesting = is_news.then(|| Nesting { held: self.snapshot(), acquired: hold, attempt });
        if self.inner.len() == INNER {
            self.outer.push(self.inner.remove(0));
        }
        self.push(hold, time);
        nesting
    }

    fn release_any(&mut self, lock: LockId, time: u64) -> Release {
        match self.entry_mut(lock) {
            Some(entry) if entry.count > 1 => {
                entry.count -= 1;
                Release::StillHeld(entry.hold)
            }
            _ => self.remove(lock, time).map_or(Release::NotHeld, Release::Released),
        }
    }

    #[inline(always)]
    fn push(&mut self, hold: Hold, time: u64) {
        self.inner.push(Entry { hold, count: 1 });
        self.changed(Change::Acquired, &hold, time);
    }

    #[inline(always)]
    fn changed(&mut self, change: Change, hold: &Hold, time: u64) {
        self.fingerprint.toggle(hold);
        let holding = self.len();
        self.recorder.record(time, change, hold, holding);
        if self.recorder.wants_reminder() {
            self.recorder.remind(time, self.inner.iter().map(|entry| &entry.hold), holding);
        }
    }

    #[cold]
    fn snapshot(&self) -> Lockset {
        Lockset {
            inner: self.inner.iter().map(|entry| entry.hold).collect(),
            outer: self.outer.holds.clone(),
            fingerprint: self.fingerprint,
        }
    }
}

/// The outer locks of a deep nest: a stack from which any lock can be removed.
#[derive(Debug, Default)]
struct Outer {
    by_age: BTreeMap<u64, Entry>,
    ages: FxHashMap<LockId, u64>,
    /// The same locks again, in the form that snapshots share.
    holds: OuterHolds,
}

impl Outer {
    #[inline]
    fn len(&self) -> usize {
        self.by_age.len()
    }

    fn get(&self, lock: LockId) -> Option<&Entry> {
        self.by_age.get(self.ages.get(&lock)?)
    }

    #[inline]
    fn get_mut(&mut self, lock: LockId) -> Option<&mut Entry> {
        self.by_age.get_mut(self.ages.get(&lock)?)
    }

    fn push(&mut self, entry: Entry) {
        let age = self.by_age.last_key_value().map_or(0, |(age, _)| age + 1);
        self.by_age.insert(age, entry);
        self.ages.insert(entry.hold.lock, age);
        self.holds.insert_mut(entry.hold.lock, entry.hold);
    }

    fn pop(&mut self) -> Option<Entry> {
        self.remove(self.by_age.last_key_value()?.1.hold.lock)
    }

    fn remove(&mut self, lock: LockId) -> Option<Entry> {
        let age = self.ages.remove(&lock)?;
        self.holds.remove_mut(&lock);
        self.by_age.remove(&age)
    }
}

/// A direct-mapped cache of the nestings that the lock order already knows from this thread.
/// Lock ids are never reused, so a lock's death leaves nothing stale.
#[derive(Debug, Default)]
struct Seen {
    /// Empty until the first nesting: most threads have none.
    keys: Vec<u64>,
    /// Part of every key, so that clearing the cache need not touch it.
    generation: u64,
}

impl Seen {
    const SLOTS: usize = 512;

    /// Returns whether the nesting is new.
    #[inline]
    fn insert(&mut self, held: Fingerprint, hold: &Hold, attempt: Attempt) -> bool {
        if self.keys.is_empty() {
            self.keys = vec![0; Self::SLOTS];
        }
        let manner = u64::from(hold.mode == Mode::Shared) << 1 | u64::from(attempt == Attempt::Try);
        let key = scramble(held.0 ^ self.generation ^ (hold.lock.0 << 2 | manner));
        std::mem::replace(&mut self.keys[key as usize % Self::SLOTS], key) != key
    }

    fn clear(&mut self) {
        self.generation = scramble(self.generation).rotate_left(1);
    }
}
