//! One report for a block operation, such as a `memcpy` of a structure, that races on many of its fields.
//!
//! Invariant: a race joins an earlier report only if the block operation has the same whole stack, the other
//! thread has the same start function, and the bytes are others. A `free` is no block operation.

use reports::{CauseId, What};
use rustc_hash::FxHashMap;
use vm::{GuestAddr, StackId};

use super::Step;
use crate::event::Event;
use crate::lock;

/// A block operation, and the start function of the thread that it raced with.
pub(super) type Block = (StackId, Option<GuestAddr>);

#[derive(Default)]
pub(super) struct ReportedBlocks(FxHashMap<Block, (CauseId, u64)>);

impl ReportedBlocks {
    pub fn cause_of(&self, blocks: &[Block], address: u64) -> Option<CauseId> {
        let mut reported = blocks.iter().filter_map(|block| self.0.get(block));
        reported.find(|&&(_, first)| first != address).map(|&(cause, _)| cause)
    }

    pub fn add(&mut self, blocks: &[Block], cause: CauseId, address: u64) {
        for &block in blocks {
            self.0.entry(block).or_insert((cause, address));
        }
    }
}

impl Event<'_, '_> {
    /// Those of a race's two accesses that have no fixed size.
    pub(super) fn blocks_among(&self, [a, b]: [Step; 2]) -> Vec<Block> {
        let is_block = |step: &Step| {
            matches!(step.what, What::Read | What::Write)
                && self.guest.frames_of(step.stack).next().is_some_and(|frame| frame.size == 0)
        };
        let start =
            |step: Step| lock(&self.detector.threads).record(step.thread).and_then(|record| record.start);
        let pairs = [(a, b), (b, a)].into_iter();
        let blocks = pairs.filter(|(block, other)| is_block(block) && other.what != What::Free);
        blocks.map(|(block, other)| (block.stack, start(other))).collect()
    }
}
