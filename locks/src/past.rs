//! Order between threads that another schedule would keep, because one waited for the other.
//!
//! Invariant: a [`Past`] never changes, so threads and objects share one until they learn something new.
//! Gives up: a past names only the `MOST_THREADS` that it heard from last.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::ThreadId;

const MOST_THREADS: usize = 512;
/// Beyond so many different posts that nobody has taken, the last stands for later ones too.
const MOST_RUNS: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Entry {
    thread: ThreadId,
    segment: u32,
    /// Greater for an entry that was made later.
    serial: u64,
}

/// For each thread, the last segment of its life that is certainly over.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Past(Option<Arc<[Entry]>>);

impl Past {
    /// In order of thread.
    fn entries(&self) -> &[Entry] {
        self.0.as_deref().unwrap_or_default()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    pub fn covers(&self, thread: ThreadId, segment: u32) -> bool {
        let entries = self.entries();
        entries
            .binary_search_by_key(&thread, |entry| entry.thread)
            .is_ok_and(|at| entries[at].segment >= segment)
    }

    pub fn add(&mut self, thread: ThreadId, segment: u32) {
        static MADE: AtomicU64 = AtomicU64::new(0);
        self.join(&Self(Some(Arc::new([Entry { thread, segment, serial: MADE.fetch_add(1, Relaxed) }]))));
    }

    #[inline]
    pub fn join(&mut self, other: &Self) {
        if !other.is_empty() {
            self.merge(other);
        }
    }

    fn merge(&mut self, other: &Self) {
        if other.entries().iter().all(|entry| self.covers(entry.thread, entry.segment)) {
            return;
        }
        let mut entries = [self.entries(), other.entries()].concat();
        entries.sort_by_key(|entry| (entry.thread, !entry.segment));
        entries.dedup_by_key(|entry| entry.thread);
        if let Some(excess @ 1..) = entries.len().checked_sub(MOST_THREADS) {
            let mut serials: Vec<_> = entries.iter().map(|entry| entry.serial).collect();
            let oldest_kept = *serials.select_nth_unstable(excess).1;
            entries.retain(|entry| entry.serial >= oldest_kept);
        }
        *self = if entries == other.entries() { other.clone() } else { Self(Some(entries.into())) };
    }
}

/// The posts of a semaphore. A wait needs only the oldest, so it learns nothing from those behind that.
#[derive(Debug, Default)]
pub struct Posts {
    /// Oldest first, each with how many times it was posted in a row.
    untaken: VecDeque<(Past, u64)>,
    count: u64,
    last_taken: Past,
    /// Whether it has served only as a lock for one thread at a time. `None` before the first post.
    is_gate: Option<bool>,
}

impl Posts {
    /// One thread tells another to go on. `value` is the semaphore's own, before the post.
    pub fn post(&mut self, past: Past, value: u64) {
        self.is_gate = Some(false);
        self.push(past, value);
    }

    /// A thread posts what it had taken. As with an unlock, the next to take it might as well have come first.
    pub fn give_back(&mut self, value: u64) {
        self.is_gate = Some(self.is_gate != Some(false) && value == 0);
        self.push(self.last_taken.clone(), value);
    }

    pub fn is_gate(&self) -> bool {
        self.is_gate == Some(true)
    }

    /// What the next wait will learn.
    pub fn next(&self) -> &Past {
        self.untaken.front().map_or(&self.last_taken, |(past, _)| past)
    }

    pub fn take(&mut self) -> &Past {
        if let Some((past, times)) = self.untaken.front_mut() {
            (self.last_taken, *times, self.count) = (past.clone(), *times - 1, self.count - 1);
            self.untaken.pop_front_if(|&mut (_, times)| times == 0);
        }
        &self.last_taken
    }

    fn push(&mut self, past: Past, value: u64) {
        // The initial value, and posts that were not seen, are first in line.
        if let Some(unseen @ 1..) = value.checked_sub(self.count) {
            match self.untaken.front_mut() {
                Some((first, times)) if first.is_empty() => *times += unseen,
                _ => self.untaken.push_front((Past::default(), unseen)),
            }
        }
        self.count = self.count.max(value) + 1;
        let is_full = self.untaken.len() >= MOST_RUNS;
        match self.untaken.back_mut() {
            Some((last, times)) if is_full || *last == past => {
                last.join(&past);
                *times += 1;
            }
            _ => self.untaken.push_back((past, 1)),
        }
    }
}
