//! The marks on the bytes of synchronisation objects, at which emitted code stops.

use crate::check::{Access, Outcome};
use crate::record::{Kind, Record, Special, bytes_within};
use crate::shadow::Cell;
use crate::update::Records;
use crate::{Races, Thread};

impl Races {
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
        if self.mark_plainly(thread, cell, kind, bytes, bytes)
            || self.compare(thread, cell, kind, bytes, outcome)
        {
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
            cell.set_pair(Kind::Write, self.pair_of(records));
        }
        if cell.pair(Kind::Read).iter().any(|record| record.bytes() & gone != 0) {
            self.rewrite(cell, Kind::Read, |record| record.without(gone));
        }
    }

    /// Does [`Races::touch_object`] if that is easy, finds nothing, and meets no mark but on the first
    /// `own_size` bytes. Returns whether it did.
    #[inline(never)]
    pub fn touch_lone_object(
        &self,
        thread: &Thread,
        kind: Kind,
        address: u64,
        size: u64,
        own_size: u64,
    ) -> bool {
        let Some(cell) = self.shadow.existing_cell(address).filter(|_| address % 8 + size <= 8) else {
            return false;
        };
        let first = |count: u64| (((1u32 << count.min(8)) - 1) << (address % 8)) as u8;
        self.mark_plainly(thread, cell, kind, first(size), first(own_size))
    }

    /// The usual case: at most one write beside the mark, nothing in conflict, and no byte marked but `own` ones.
    #[inline(always)]
    fn mark_plainly(&self, thread: &Thread, cell: Cell, kind: Kind, bytes: u8, own: u8) -> bool {
        let ([first, second], reads) = (cell.pair(Kind::Write), cell.pair(Kind::Read));
        let (marked, write) = match first.is(Special::Mark) {
            true => (first.bytes(), second),
            false if second == Record::EMPTY => (0, first),
            false => return false,
        };
        if marked & bytes & !own != 0
            || !thread.knows(write.epoch())
            || kind == Kind::Write && !self.is_clear(thread, reads, bytes)
        {
            return false;
        }
        let left = write.without(if kind == Kind::Write { bytes } else { 0 });
        let mark = Record::special(Special::Mark, marked | bytes);
        cell.set_pair(Kind::Write, [mark, if left.is_void() { Record::EMPTY } else { left }]);
        if kind == Kind::Write {
            self.trim_reads(cell, reads, bytes);
        }
        true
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
