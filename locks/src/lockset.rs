//! The locks that a thread held at one moment.
//!
//! Invariant: taking a snapshot costs the same however many locks are held, because all but the
//! innermost few are in a persistent map that successive snapshots share.
//! Gives up: sets are taken to be equal when their 64-bit fingerprints are.

use rpds::RedBlackTreeMapSync;

use crate::{Hold, LockId, Mode};

/// How many of a thread's most recently acquired locks count as *inner*; the rest are *outer*.
pub(crate) const INNER: usize = 8;

pub(crate) type OuterHolds = RedBlackTreeMapSync<LockId, Hold>;

/// A hash of a set of locks and their modes, which can be kept up to date one lock at a time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Fingerprint(pub u64);

impl Fingerprint {
    /// Adds `hold` to the set, or takes it out again.
    #[inline]
    pub fn toggle(&mut self, hold: &Hold) {
        self.0 ^= scramble(hold.lock.0 << 1 | u64::from(hold.mode == Mode::Shared));
    }
}

/// SplitMix64's output function. Ids are consecutive, so a linear hash would cancel under XOR.
#[inline]
pub(crate) fn scramble(value: u64) -> u64 {
    let value = value.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let value = (value ^ value >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let value = (value ^ value >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    value ^ value >> 31
}

#[derive(Debug)]
pub(crate) struct Lockset {
    /// Oldest first.
    pub inner: Box<[Hold]>,
    pub outer: OuterHolds,
    pub fingerprint: Fingerprint,
}

impl Lockset {
    pub fn len(&self) -> usize {
        self.inner.len() + self.outer.size()
    }

    /// The inner locks, newest first, and then the outer ones.
    pub fn iter(&self) -> impl Iterator<Item = &Hold> {
        // The map's iterator allocates, even when there is nothing to visit.
        let outer = (!self.outer.is_empty()).then(|| self.outer.values());
        self.inner.iter().rev().chain(outer.into_iter().flatten())
    }

    pub fn get(&self, lock: LockId) -> Option<&Hold> {
        self.inner.iter().find(|hold| hold.lock == lock).or_else(|| self.outer.get(&lock))
    }

    /// Whether two threads cannot hold these sets at once: they share a gate lock.
    pub fn excludes(&self, other: &Lockset) -> bool {
        let (few, many) = if self.len() <= other.len() { (self, other) } else { (other, self) };
        few.iter().any(|hold| many.get(hold.lock).is_some_and(|rival| rival.mode.excludes(hold.mode)))
    }

    /// Whether every set that this one excludes is also excluded by `other`, leaving `lock` aside.
    /// May wrongly say no, rather than walk the outer locks.
    pub fn gates_no_more_than(&self, other: &Lockset, lock: LockId) -> bool {
        let in_other = |hold: &Hold| other.get(hold.lock).is_some_and(|same| same.mode.at_least(hold.mode));
        self.fingerprint == other.fingerprint
            || self.outer.is_empty() && self.inner.iter().all(|hold| hold.lock == lock || in_other(hold))
    }
}
