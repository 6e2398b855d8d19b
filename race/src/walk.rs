//! Accesses of one kind and context, on their way through the granules.
//!
//! Neighbouring granules mostly have the same history, so a loop works one out and then only compares.

use std::ops::Range;

use crate::record::{Context, Kind, Record, bytes_within};
use crate::shadow::{Cell, Cells};
use crate::update::Change;
use crate::{Access, Races, Run, Thread};

/// Is told of a granule that conflicts or has a mark. Returns whether to record the access even so.
type Trouble<'a> = &'a mut dyn FnMut(&Thread, Cell, u8) -> bool;

pub(crate) struct Walk<'a, C> {
    races: &'a Races,
    thread: &'a mut Thread,
    /// Its record is empty until the first is needed.
    change: Change,
    context: C,
    trouble: Trouble<'a>,
}

impl<'a, C: FnMut() -> Context> Walk<'a, C> {
    #[inline(always)]
    pub fn new(
        races: &'a Races,
        thread: &'a mut Thread,
        access: Access,
        context: C,
        trouble: Trouble<'a>,
    ) -> Self {
        // A part of an unaligned access shares a stack with its neighbours as a narrow one does.
        let own_stack = matches!(access.size, 4 | 8) && access.address % 8 + access.size <= 8;
        let change = Change { kind: access.kind, new: Record::EMPTY, own_stack };
        Self { races, thread, change, context, trouble }
    }

    #[inline(always)]
    fn record(&mut self, bytes: u8) -> Record {
        if self.change.new == Record::EMPTY {
            self.change.new = Record::new(self.thread.epoch, 0, (self.context)());
        }
        self.change.new.with(bytes)
    }

    #[inline(always)]
    pub fn range(&mut self, range: Range<u64>) {
        for (chunk, Range { start, end }) in self.races.shadow.covering(range) {
            let whole = start.next_multiple_of(8)..end & !7;
            if start % 8 != 0 {
                self.part(chunk.cell(start), bytes_within(start & !7, start, end));
            }
            if whole.start < whole.end {
                self.whole(chunk.cells(whole.clone()));
            }
            if whole.start <= whole.end && end % 8 != 0 {
                self.part(chunk.cell(end), bytes_within(whole.end, start, end));
            }
        }
    }

    #[inline(always)]
    pub fn run(&mut self, Run { first: Access { address: start, size, .. }, stride, count }: Run) {
        let end = start + (count - 1) * stride + size;
        if stride <= size {
            return self.wide_range(start..end);
        }
        let Some(chunk) =
            self.races.shadow.chunk_of(start..end).filter(|_| stride % 8 == 0 || 8 % stride == 0)
        else {
            return (0..count)
                .map(|index| start + index * stride)
                .for_each(|at| self.wide_range(at..at + size));
        };
        if stride % 8 == 0 {
            // The first granule of every access, then the second, and so on.
            for granule in (start & !7..start + size).step_by(8) {
                let cells = chunk.cells(granule..granule + (count - 1) * stride + 8).every(stride / 8);
                self.same_bytes(cells, bytes_within(granule, start, start + size));
            }
            return;
        }
        let first = (((1u16 << size) - 1) as u8).rotate_left(start as u32 % 8);
        let pattern = (0..8 / stride).fold(0, |all, index| all | first.rotate_left((index * stride) as u32));
        let (head, tail) = (start & !7, (end - 1) & !7);
        for (from, to) in [(head, head + 8), (head + 8, tail), (tail.max(head + 8), tail + 8)] {
            if from < to {
                self.same_bytes(chunk.cells(from..to), pattern & bytes_within(from, start, end));
            }
        }
    }

    #[inline(never)]
    fn wide_range(&mut self, range: Range<u64>) {
        self.range(range);
    }

    #[inline(never)]
    fn same_bytes(&mut self, mut cells: Cells, bytes: u8) {
        if bytes == 0xff {
            return self.whole(cells);
        }
        while let Some(cell) = cells.next() {
            if !cell.first(self.change.kind).covers(self.thread.epoch, bytes) {
                self.alike(cell, &mut cells, bytes);
            }
        }
    }

    /// Whether a cell's first records are all that it has, and are ordered before this access.
    #[inline(always)]
    fn is_plain(&self, own: Record, other: Record) -> bool {
        !Record(own.0 | other.0).more() && self.thread.knows(own.epoch()) && self.thread.knows(other.epoch())
    }

    #[inline(always)]
    fn whole(&mut self, mut cells: Cells) {
        let (kind, done) = (self.change.kind, Record::new(self.thread.epoch, 0xff, Context(0)));
        loop {
            cells.pass(|cell| cell.first(kind).has_epoch_and_bytes_of(done));
            let Some(cell) = cells.peek() else { return };
            let (own, other, new) = (cell.first(kind), cell.first(kind.other()), self.record(0xff));
            if self.is_plain(own, other) {
                cells.pass(|cell| {
                    let alike =
                        cell.first(kind).is_timed_like(own) && cell.first(kind.other()).is_timed_like(other);
                    if alike {
                        cell.set_first(kind, new);
                    }
                    alike
                });
                continue;
            }
            cells.next();
            let knows = |[first, second]: [Record; 2]| {
                self.thread.knows(first.epoch()) && self.thread.knows(second.epoch())
            };
            if !knows(cell.pair(kind)) || !knows(cell.pair(kind.other())) {
                self.alike(cell, &mut cells, 0xff);
                continue;
            }
            cell.set_first(kind, new);
            if kind == Kind::Write {
                cell.set_first(Kind::Read, Record::EMPTY);
            }
        }
    }

    /// Records the access in `cell`, and in as many of those that follow as have the same records.
    #[inline(never)]
    fn alike(&mut self, cell: Cell, cells: &mut Cells, bytes: u8) {
        let kind = self.change.kind;
        let (own, other) = (cell.pair(kind), cell.pair(kind.other()));
        let Some([to_own, to_other]) = self.general(cell, own, other, bytes) else { return };
        let changes_other = other[0] != to_other[0] || other[1] != to_other[1];
        cells.pass(|cell| {
            let alike = cell.has(kind, own) && cell.has(kind.other(), other);
            if alike {
                cell.set_pair(kind, to_own);
                if changes_other {
                    cell.set_pair(kind.other(), to_other);
                }
            }
            alike
        });
    }

    #[inline(always)]
    fn part(&mut self, cell: Cell, bytes: u8) {
        let (kind, epoch) = (self.change.kind, self.thread.epoch);
        let own = cell.first(kind);
        if own.covers(epoch, bytes) {
            return;
        }
        let (new, left) = (self.record(bytes), own.without(bytes));
        if !self.is_plain(own, cell.first(kind.other())) {
            self.crowded(cell, bytes);
        } else if left.bytes() == 0 {
            cell.set_first(kind, new);
        } else if own.epoch() != epoch {
            cell.set_pair(kind, [new, left]);
        } else if !self.change.own_stack || own.context() == new.context() {
            cell.set_first(kind, own.with(bytes));
        } else {
            cell.set_pair(kind, [own.with(bytes), new]);
        }
    }

    #[inline(never)]
    fn crowded(&mut self, cell: Cell, bytes: u8) {
        self.general(cell, cell.pair(self.change.kind), cell.pair(self.change.kind.other()), bytes);
    }

    /// Any case at all. Returns what the cell's pairs have become, unless there was trouble.
    #[inline(always)]
    fn general(
        &mut self,
        cell: Cell,
        own: [Record; 2],
        other: [Record; 2],
        bytes: u8,
    ) -> Option<[[Record; 2]; 2]> {
        let (races, kind, new) = (self.races, self.change.kind, self.record(bytes));
        let change = Change { new, ..self.change };
        if let Some(own) = races.having_already(self.thread, cell, own, change) {
            return Some([own, other]);
        }
        let is_clear = races.is_clear(self.thread, other, bytes)
            && (kind == Kind::Read || races.is_clear(self.thread, own, bytes));
        if !is_clear && !(self.trouble)(self.thread, cell, bytes) {
            return None;
        }
        let to = races.with_record(self.thread, own, change);
        cell.set_pair(kind, to);
        // Or every later write would have to come here to look through them.
        let reads =
            if kind == Kind::Write && other[0].more() { races.trim_reads(cell, other, bytes) } else { other };
        is_clear.then_some([to, reads])
    }
}
