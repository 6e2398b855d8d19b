//! The different circumstances in which one edge was taken.
//!
//! Invariant: an edge keeps at most `CAPACITY` occurrences, and drops first those that others stand in
//! for. However many gated ones came before, an ungated one finds a place.

use std::cmp::Reverse;
use std::sync::Arc;

use smallvec::SmallVec;

use crate::lockset::Lockset;
use crate::{Hold, LockId, ThreadId};

const CAPACITY: usize = 8;

/// A blocking acquisition, shared by the edges from each of its inner locks.
#[derive(Debug)]
pub(super) struct Occurrence<S> {
    pub thread: ThreadId,
    pub stamp: S,
    pub held: Lockset,
    pub acquired: Hold,
}

impl<S> Occurrence<S> {
    /// Whether, on the edge from `from`, this can deadlock wherever `other` can, threads and stamps aside.
    fn covers(&self, other: &Self, from: LockId) -> bool {
        let holds = self.held.get(from).zip(other.held.get(from));
        self.acquired.mode.at_least(other.acquired.mode)
            && holds.is_some_and(|(ours, theirs)| ours.mode.at_least(theirs.mode))
            && self.held.gates_no_more_than(&other.held, from)
    }
}

/// Oldest first.
#[derive(Debug)]
pub(super) struct Variants<S>(SmallVec<[Arc<Occurrence<S>>; 2]>);

impl<S> Default for Variants<S> {
    fn default() -> Self {
        Self(SmallVec::new())
    }
}

/// How little would be lost with an occurrence; the fields are in order of importance.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Expendability {
    /// Its thread has done the same since, or two other threads have: a cycle of two threads can use
    /// one of those instead.
    redundant: bool,
    /// How many occurrences its thread has.
    siblings: usize,
    gates: usize,
    age: Reverse<usize>,
}

impl<S> Variants<S> {
    pub fn iter(&self) -> impl Iterator<Item = &Occurrence<S>> {
        self.0.iter().map(Arc::as_ref)
    }

    /// Adds an occurrence of the edge from `from`, and returns whether it could close a cycle that
    /// the earlier ones could not.
    pub fn insert(&mut self, from: LockId, new: &Arc<Occurrence<S>>, lost: &mut u64) -> bool
    where
        S: PartialEq,
    {
        let is_peer = |old: &Occurrence<S>| old.thread == new.thread && old.stamp == new.stamp;
        if self.iter().any(|old| is_peer(old) && old.covers(new, from)) {
            return false;
        }
        self.0.retain(|old| !(is_peer(old) && new.covers(old, from)));
        self.0.push(Arc::clone(new));
        if self.0.len() > CAPACITY
            && let Some(victim) = (0..self.0.len()).map(|index| self.expendability(index, from)).max()
        {
            self.0.remove(victim.age.0);
            *lost += u64::from(!victim.redundant);
        }
        true
    }

    fn expendability(&self, index: usize, from: LockId) -> Expendability {
        let this = &self.0[index];
        let mut stand_in = None;
        let redundant = self.iter().skip(index + 1).filter(|later| later.covers(this, from)).any(|later| {
            later.thread == this.thread || *stand_in.get_or_insert(later.thread) != later.thread
        });
        Expendability {
            redundant,
            siblings: self.iter().filter(|other| other.thread == this.thread).count(),
            gates: this.held.len(),
            age: Reverse(index),
        }
    }
}
