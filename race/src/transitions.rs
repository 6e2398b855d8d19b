//! A thread's memory of the updates that made a set, which its emitted code can then repeat.
//!
//! Invariant: only that thread uses it, and it is emptied whenever sets move.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::record::Record;

pub(crate) const TRANSITIONS: usize = 256;
pub(crate) const WORDS: usize = 8;
/// Where an entry has the new read, or zero for a first record that joins its set; and the two pairs.
pub(crate) const BY: usize = 0;
pub(crate) const FROM: usize = 1;
pub(crate) const TO: usize = 3;

pub(crate) const ROTATION: u32 = 7;
pub(crate) const MULTIPLIER: u64 = 0x9e37_79b9_7f4a_7c15;

#[inline(always)]
pub(crate) fn index(from: [Record; 2], by: Record) -> usize {
    let hash = (from[0].0 ^ from[1].0.rotate_left(ROTATION) ^ by.0).wrapping_mul(MULTIPLIER);
    (hash >> (64 - TRANSITIONS.ilog2())) as usize
}

#[derive(Clone, Copy)]
pub(crate) struct Transition<'a>(pub &'a [AtomicU64]);

impl Transition<'_> {
    #[inline(always)]
    pub fn get(self, from: [Record; 2], by: Record) -> Option<[Record; 2]> {
        let word = |at: usize| Record(self.0[at].load(Relaxed));
        (word(BY) == by && word(FROM) == from[0] && word(FROM + 1) == from[1])
            .then(|| [word(TO), word(TO + 1)])
    }

    #[inline(always)]
    pub fn set(self, from: [Record; 2], by: Record, to: [Record; 2]) {
        let words =
            [(BY, by), (FROM, from[0]), (FROM + 1, from[1]), (TO, to[0].with_more(true)), (TO + 1, to[1])];
        words.into_iter().for_each(|(at, record)| self.0[at].store(record.0, Relaxed));
    }
}
