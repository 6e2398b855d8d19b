//! What happens to shadow when memory is allocated, freed or unmapped, or holds a synchronisation object.
//!
//! Invariant: the time taken follows the shadow that was touched, not the length of the range.

use std::ops::Range;

use crate::check::{Access, Outcome, Records};
use crate::record::{Context, Kind, Record, Special, bytes_within};
use crate::shadow::{Cell, Chunk, SPAN};
use crate::{Races, Thread};

/// Below this, going through every cell is quicker than asking the kernel which are in memory.
const SMALL: u64 = 64 << 10;
/// From this size a block's shadow is given back when it is forgotten, and uses huge pages meanwhile.
const HUGE: u64 = 4 << 20;

/// The whole spans in a range, and the edges around them.
fn split(range: &Range<u64>) -> (Range<u64>, [Range<u64>; 2]) {
    let start = range.start.next_multiple_of(SPAN).min(range.end);
    let end = (range.end / SPAN * SPAN).max(start);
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
        for cell in chunk.cells(range.clone()) {
            if cell.granule < range.start || cell.granule + 8 > range.end {
                self.trim(cell, bytes_within(cell.granule, range.start, range.end));
            } else if blindly || cell.first(Kind::Write).0 | cell.first(Kind::Read).0 != 0 {
                cell.set_first(Kind::Write, Record::EMPTY);
                cell.set_first(Kind::Read, Record::EMPTY);
            }
        }
    }

    #[inline(never)]
    fn trim(&self, cell: Cell, bytes: u8) {
        // A freed granule comes back whole, since its read record has to say who freed it.
        self.rewrite(cell, Kind::Write, |record| {
            record.without(if record.is(Special::Freed) { 0xff } else { bytes })
        });
        self.rewrite(cell, Kind::Read, |record| record.without(bytes));
    }

    /// Checks the freeing of a block as a write, and makes any access to it a conflict until it is forgotten.
    /// Of a large block, only the start and the parts that were accessed are watched.
    #[inline]
    pub fn free(&self, thread: &mut Thread, range: Range<u64>, context: Context) -> Outcome {
        let mut outcome = Outcome::default();
        for (chunk, piece) in self.shadow.covering(range) {
            let mut poison = |part: Range<u64>| self.poison(thread, chunk, part, context, &mut outcome);
            if piece.end - piece.start <= SMALL {
                poison(piece);
            } else {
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
        outcome
    }

    /// Whether both addresses are in freed memory, and one thread freed them from one place in one epoch.
    pub fn were_freed_alike(&self, a: u64, b: u64) -> bool {
        let freer = |address| {
            let cell = self.shadow.existing_cell(address)?;
            cell.first(Kind::Write).is(Special::Freed).then(|| cell.first(Kind::Read).0)
        };
        freer(a).is_some() && freer(a) == freer(b)
    }

    fn poison(
        &self,
        thread: &Thread,
        chunk: Chunk,
        range: Range<u64>,
        context: Context,
        outcome: &mut Outcome,
    ) {
        let (freed, by) = (Record::special(Special::Freed, 0xff), Record::new(thread.epoch, 0, context));
        for cell in chunk.cells(range.clone()) {
            let (write, read) = (cell.first(Kind::Write), cell.first(Kind::Read));
            let bytes = bytes_within(cell.granule, range.start, range.end);
            let plain =
                !write.more() && !read.more() && thread.knows(write.epoch()) && thread.knows(read.epoch());
            if !plain && !thread.ignores(Kind::Write) {
                self.compare(thread, cell, Kind::Write, bytes, outcome);
            }
            if bytes == 0xff {
                cell.set_first(Kind::Read, by);
                cell.set_first(Kind::Write, freed);
            } else {
                self.trim(cell, bytes);
            }
        }
    }

    /// Checks an access without recording it, as an atomic one or a lock's is, and marks its bytes as a
    /// synchronisation object's. From then on emitted code leaves every access to them to Rust.
    #[inline(never)]
    pub fn touch_object(&self, thread: &Thread, access: Access) -> Outcome {
        let mut outcome = Outcome::default();
        for (chunk, piece) in self.shadow.covering(access.address..access.end()) {
            for cell in chunk.cells(piece) {
                let bytes = bytes_within(cell.granule, access.address, access.end());
                self.mark(thread, cell, access.kind, bytes, &mut outcome);
            }
        }
        outcome
    }

    /// Whether [`Races::touch_object`] is sure to find nothing and change nothing.
    #[inline(always)]
    pub fn is_settled(&self, thread: &Thread, access: Access) -> bool {
        let within = access.address % 8 + access.size <= 8;
        let Some(cell) = self.shadow.existing_cell(access.address).filter(|_| within) else { return false };
        let bytes = bytes_within(cell.granule, access.address, access.end());
        let [first, second] = cell.pair(Kind::Write);
        let (mark, other) = if first.is(Special::Mark) { (first, second) } else { (second, first) };
        let is_read = || cell.pair(Kind::Read).iter().any(|read| read.bytes() & bytes != 0);
        mark.is(Special::Mark)
            && mark.bytes() & bytes == bytes
            && (other.bytes() & bytes == 0 || access.kind == Kind::Read && thread.knows(other.epoch()))
            && (access.kind == Kind::Read || !is_read())
    }

    /// Plain records of the bytes go once they are ordered before this thread, whose own access then
    /// stands for them. One that conflicts goes too, having been handed to the caller.
    fn mark(&self, thread: &Thread, cell: Cell, kind: Kind, bytes: u8, outcome: &mut Outcome) {
        if self.compare(thread, cell, kind, bytes, outcome) {
            return;
        }
        outcome.marked = false;
        let writes = cell.pair(Kind::Write);
        let marked = self
            .expand(writes)
            .filter(|record| record.is(Special::Mark))
            .fold(0, |all, mark| all | mark.bytes());
        let gone = if kind == Kind::Write { bytes } else { 0 };
        let stale = self.expand(writes).any(|record| !record.is_special() && record.bytes() & gone != 0);
        if stale || marked & bytes != bytes {
            let others = self.expand(writes).filter(|record| !record.is(Special::Mark));
            let mut records: Records = others.map(|record| record.without(gone)).collect();
            records.push(Record::special(Special::Mark, marked | bytes));
            self.store(cell, Kind::Write, records);
        }
        if cell.pair(Kind::Read).iter().any(|record| record.bytes() & gone != 0) {
            self.rewrite(cell, Kind::Read, |record| record.without(gone));
        }
    }

    /// Whether the first granule of an access may have a mark on its bytes.
    #[inline]
    pub fn is_marked(&self, access: Access) -> bool {
        self.shadow.existing_cell(access.address).is_some_and(|cell| {
            let (writes, bytes) =
                (cell.pair(Kind::Write), bytes_within(cell.granule, access.address, access.end()));
            let on_bytes = |record: &Record| record.is_special() && record.bytes() & bytes != 0;
            writes.iter().any(on_bytes)
                && self.expand(writes).any(|record| on_bytes(&record) && record.is(Special::Mark))
        })
    }

    /// Forgets the plain accesses to some bytes, which turned out to be atomic ones.
    pub fn forget_accesses(&self, access: Access) {
        for (chunk, piece) in self.shadow.existing(access.address..access.end()) {
            for cell in chunk.cells(piece) {
                let bytes = bytes_within(cell.granule, access.address, access.end());
                for kind in [Kind::Write, Kind::Read] {
                    self.rewrite(cell, kind, |record| {
                        if record.is_special() { record } else { record.without(bytes) }
                    });
                }
            }
        }
    }
}
