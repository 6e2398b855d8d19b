//! What happens to shadow when memory is allocated, freed or unmapped.
//!
//! Invariant: the time taken follows the shadow that was touched, not the length of the range.

use std::ops::Range;

use crate::check::Outcome;
use crate::record::{Context, Kind, Record, Special, bytes_within};
use crate::shadow::{Cell, Chunk, SPAN};
use crate::{Races, Thread};

/// Below this, going through every cell is quicker than asking the kernel which are in memory.
const SMALL: u64 = 64 << 10;
/// From this size a block's shadow is given back when it is forgotten, and uses huge pages meanwhile.
const HUGE: u64 = 4 << 20;

/// The whole spans in a range, and the edges around them.
fn split(range: &Range<u64>) -> (Range<u64>, [Range<u64>; 2]) {
    split_at(range, SPAN)
}

#[inline]
fn split_at(range: &Range<u64>, unit: u64) -> (Range<u64>, [Range<u64>; 2]) {
    let start = range.start.next_multiple_of(unit).min(range.end);
    let end = (range.end / unit * unit).max(start);
    (start..end, [range.start..start, end..range.end])
}

impl Races {
    /// The range has no history, and is likely to be used soon.
    #[inline]
    pub fn forget(&self, range: Range<u64>) {
        for (chunk, piece) in self.shadow.existing(range) {
            if piece.end - piece.start <= SMALL {
                self.empty(chunk, piece);
            } else {
                self.forget_large(chunk, piece);
            }
        }
    }

    #[inline(never)]
    fn forget_large(&self, chunk: Chunk, range: Range<u64>) {
        let (spans, edges) = split(&range);
        edges.into_iter().for_each(|edge| self.empty(chunk, edge));
        if range.end - range.start >= HUGE {
            return chunk.discard(spans);
        }
        chunk.residence(
            spans,
            |run, resident| if resident { self.empty(chunk, run) } else { chunk.discard(run) },
        );
    }

    /// The range has no history, and is likely to be used densely.
    pub fn expect_use(&self, range: Range<u64>) {
        if range.end - range.start >= HUGE {
            self.shadow
                .covering(range)
                .for_each(|(chunk, piece)| chunk.use_huge_pages(split(&piece).0, true));
        }
    }

    /// The range has no history and no notes, and its shadow should take no memory.
    pub fn discard(&self, range: Range<u64>) {
        for (chunk, piece) in self.shadow.existing(range) {
            let (spans, edges) = split(&piece);
            edges.into_iter().for_each(|edge| self.empty(chunk, edge));
            if spans.end - spans.start >= HUGE {
                chunk.use_huge_pages(spans.clone(), false);
            }
            chunk.discard(spans);
            chunk.discard_notes(piece);
        }
    }

    #[inline]
    fn empty(&self, chunk: Chunk, range: Range<u64>) {
        if range.is_empty() {
            return;
        }
        // A load first spares untouched pages; but for a few cells it would only double the page fault.
        let blindly = range.end - range.start <= 256;
        for cell in chunk.cells(self.trim_edges(chunk, &range)) {
            if blindly || cell.first(Kind::Write).0 | cell.first(Kind::Read).0 != 0 {
                cell.set_first(Kind::Write, Record::EMPTY);
                cell.set_first(Kind::Read, Record::EMPTY);
            }
        }
    }

    /// Forgets the parts of granules at a range's ends, and returns the whole ones.
    #[inline(always)]
    fn trim_edges(&self, chunk: Chunk, range: &Range<u64>) -> Range<u64> {
        if (range.start | range.end).is_multiple_of(8) {
            return range.clone();
        }
        let (whole, edges) = split_at(range, 8);
        for edge in edges.into_iter().filter(|edge| !edge.is_empty()) {
            self.trim(chunk.cell(edge.start), bytes_within(edge.start & !7, edge.start, edge.end));
        }
        if whole.is_empty() { whole.start & !7..whole.start & !7 } else { whole }
    }

    #[inline(never)]
    fn trim(&self, cell: Cell, bytes: u8) {
        // A freed granule comes back whole, since its read record has to say who freed it.
        self.rewrite(cell, Kind::Write, |record| {
            record.without(if record.is(Special::Freed) { 0xff } else { bytes })
        });
        self.rewrite(cell, Kind::Read, |record| record.without(bytes));
    }

    /// Starts to fetch what [`Races::free`] will need, while the caller finds the block's size.
    #[inline(always)]
    pub fn expect_free(&self, address: u64) {
        if let Some(chunk) = self.shadow.existing_chunk(address) {
            chunk.prefetch(address);
        }
    }

    /// Checks the freeing of a block as a write, and makes any access to it a conflict until it is forgotten.
    /// Of a large block, only the start and the parts that were accessed are watched.
    #[inline]
    pub fn free(&self, thread: &mut Thread, range: Range<u64>, context: Context, outcome: &mut Outcome) {
        for (chunk, piece) in self.shadow.covering(range) {
            if piece.end - piece.start <= SMALL {
                self.poison(thread, chunk, piece, context, outcome);
            } else {
                let mut poison = |part: Range<u64>| self.poison(thread, chunk, part, context, outcome);
                poison(piece.start..piece.start + SMALL);
                let (spans, edges) = split(&(piece.start + SMALL..piece.end));
                edges.into_iter().filter(|edge| !edge.is_empty()).for_each(&mut poison);
                chunk.residence(spans, |run, resident| {
                    if resident {
                        poison(run)
                    }
                });
            }
        }
    }

    /// Whether both addresses are in freed memory, and one thread freed them from one place in one epoch.
    pub fn were_freed_alike(&self, a: u64, b: u64) -> bool {
        let freer = |address| {
            let cell = self.shadow.existing_cell(address)?;
            cell.first(Kind::Write).is(Special::Freed).then(|| cell.first(Kind::Read).0)
        };
        freer(a).is_some() && freer(a) == freer(b)
    }

    #[inline]
    fn poison(
        &self,
        thread: &Thread,
        chunk: Chunk,
        range: Range<u64>,
        context: Context,
        outcome: &mut Outcome,
    ) {
        let (freed, by) = (Record::special(Special::Freed, 0xff), Record::new(thread.epoch, 0, context));
        let mut check = |cell: Cell, bytes| {
            if !thread.ignores(Kind::Write) {
                self.compare(thread, cell, Kind::Write, bytes, outcome);
            }
        };
        if !(range.start | range.end).is_multiple_of(8) {
            for edge in split_at(&range, 8).1.into_iter().filter(|edge| !edge.is_empty()) {
                check(chunk.cell(edge.start), bytes_within(edge.start & !7, edge.start, edge.end));
            }
        }
        for cell in chunk.cells(self.trim_edges(chunk, &range)) {
            let (write, read) = (cell.first(Kind::Write), cell.first(Kind::Read));
            if write.more() || read.more() || !thread.knows(write.epoch()) || !thread.knows(read.epoch()) {
                check(cell, 0xff);
            }
            cell.set_first(Kind::Read, by);
            cell.set_first(Kind::Write, freed);
        }
    }
}
