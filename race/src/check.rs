//! Checks an access against the records of its granules, and records it.
//!
//! For each kind a cell has the latest record first. The second holds what that left over, another
//! reader, or a set. When both are of one epoch the first claims the bytes of both, so that emitted
//! code need look no further, and the second gives the stack for its own.

use std::sync::atomic::Ordering::Relaxed;

use smallvec::SmallVec;

use crate::record::{Context, Epoch, Kind, Record, Special, bytes_within};
use crate::shadow::Cell;
use crate::thread::Transition;
use crate::{Races, Thread};

/// One access is reported against at most this many earlier ones.
const MOST_CONFLICTS: usize = 16;
const TRANSITIONS: usize = 64;

#[derive(Clone, Copy, Debug)]
pub struct Access {
    pub kind: Kind,
    pub address: u64,
    pub size: u64,
}

impl Access {
    #[inline]
    pub(crate) fn end(&self) -> u64 {
        self.address.saturating_add(self.size)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Earlier {
    Plain(Kind),
    Atomic(Kind),
    /// A conflict whether or not it is ordered.
    Free,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Conflict {
    pub earlier: Earlier,
    pub epoch: Epoch,
    pub context: Context,
    /// The first byte that both accesses touch.
    pub address: u64,
    /// The bytes of that byte's granule that the earlier record stands for.
    pub bytes: u8,
}

#[derive(Debug, Default)]
pub struct Outcome {
    pub conflicts: SmallVec<[Conflict; 2]>,
    /// The access touched a synchronisation object. If it was a write, the mark is gone.
    pub marked: bool,
}

impl Outcome {
    #[inline]
    pub fn is_clear(&self) -> bool {
        self.conflicts.is_empty() && !self.marked
    }

    pub(crate) fn add(&mut self, earlier: Earlier, record: Record, granule: u64, common: u8) {
        let (epoch, context) = (record.epoch(), record.context());
        let seen = self.conflicts.iter().any(|known| (known.earlier, known.context) == (earlier, context));
        if !seen && self.conflicts.len() < MOST_CONFLICTS {
            let address = granule + u64::from(common.trailing_zeros());
            self.conflicts.push(Conflict { earlier, epoch, context, address, bytes: record.bytes() });
        }
    }
}

pub(crate) type Records = SmallVec<[Record; 16]>;

impl Races {
    /// `context` is asked only if the access has to be recorded.
    #[inline(always)]
    pub fn access(
        &self,
        thread: &mut Thread,
        access: Access,
        mut context: impl FnMut() -> Context,
    ) -> Outcome {
        let mut outcome = Outcome::default();
        if thread.ignores(access.kind) {
            return outcome;
        }
        let (kind, end, epoch) = (access.kind, access.end(), thread.epoch);
        // A part of an unaligned access shares a stack with its neighbours as a narrow one does.
        let own_stack = matches!(access.size, 4 | 8) && access.address % 8 + access.size <= 8;
        let mut template = Record::EMPTY;
        for (chunk, piece) in self.shadow.covering(access.address..end) {
            for cell in chunk.cells(piece) {
                let (own, bytes) = (cell.first(kind), bytes_within(cell.granule, access.address, end));
                if own.covers(epoch, bytes) {
                    continue;
                }
                if template == Record::EMPTY {
                    template = Record::new(epoch, 0, context());
                }
                let (other, new, left) = (cell.first(kind.other()), template.with(bytes), own.without(bytes));
                let plain =
                    !own.more() && !other.more() && thread.knows(own.epoch()) && thread.knows(other.epoch());
                if plain && left.bytes() == 0 {
                    cell.set_first(kind, new);
                } else if plain && own.epoch() != epoch {
                    cell.set_pair(kind, [new, left]);
                } else if plain && !own_stack {
                    cell.set_first(kind, own.with(bytes));
                } else {
                    self.update(thread, cell, kind, new, own_stack, &mut outcome);
                }
            }
        }
        outcome
    }

    /// Everything that a pair stands for, with each byte given to the record that has its stack.
    #[inline]
    pub(crate) fn expand(&self, [first, second]: [Record; 2]) -> impl Iterator<Item = Record> {
        let is_set = second.is(Special::Set);
        let first = if first.epoch() == second.epoch() { first.without(second.bytes()) } else { first };
        let set = is_set.then(|| self.sets.records(second)).into_iter().flatten();
        [first.with_more(false), if is_set { Record::EMPTY } else { second }]
            .into_iter()
            .filter(|r| !r.is_void())
            .chain(set)
    }

    /// Adds the cell's conflicts with an access of `kind`. Returns whether the bytes are freed.
    pub(crate) fn compare(
        &self,
        thread: &Thread,
        cell: Cell,
        kind: Kind,
        bytes: u8,
        outcome: &mut Outcome,
    ) -> bool {
        let mut freed = false;
        for &earlier in if kind == Kind::Write { &[Kind::Write, Kind::Read][..] } else { &[Kind::Write] } {
            let pair = cell.pair(earlier);
            if pair.iter().all(|record| record.bytes() & bytes == 0 || thread.knows(record.epoch())) {
                continue;
            }
            for record in self.expand(pair).filter(|record| record.bytes() & bytes != 0) {
                if record.is(Special::Mark) {
                    outcome.marked = true;
                } else if record.is(Special::Freed) {
                    outcome.add(Earlier::Free, cell.first(Kind::Read), cell.granule, record.bytes() & bytes);
                    freed = true;
                } else if !thread.knows(record.epoch()) {
                    outcome.add(Earlier::Plain(earlier), record, cell.granule, record.bytes() & bytes);
                }
            }
        }
        freed
    }

    #[inline(never)]
    fn update(
        &self,
        thread: &mut Thread,
        cell: Cell,
        kind: Kind,
        new: Record,
        own_stack: bool,
        outcome: &mut Outcome,
    ) {
        let pair @ [_, second] = cell.pair(kind);
        if second.covers(new.epoch(), new.bytes()) {
            return;
        }
        if kind == Kind::Read && second.is(Special::Set) && self.recall(thread, cell, pair, new.bytes()) {
            return;
        }
        if self.compare(thread, cell, kind, new.bytes(), outcome) {
            return;
        }
        if kind == Kind::Write && cell.first(Kind::Read).more() {
            // Or every later write would have to come here to look through them.
            self.rewrite(cell, Kind::Read, |read| read.without(new.bytes()));
        }
        let key = new.with_more(own_stack);
        let index = (pair[0].0 ^ pair[1].0.rotate_left(7) ^ key.0).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 58;
        match thread.transitions.get(index as usize) {
            Some(known) if known.from == pair && known.by == key && kind == Kind::Read => {
                cell.set_pair(kind, known.to)
            }
            _ => {
                let to = self.with_record(thread, pair, kind, new, own_stack);
                cell.set_pair(kind, to);
                if kind == Kind::Read && to[1].is(Special::Set) {
                    thread.transitions.resize(TRANSITIONS, Transition::default());
                    thread.transitions[index as usize] = Transition { from: pair, by: key, to };
                }
            }
        }
    }

    /// Whether the set already has this read. If so, lets emitted code see that next time.
    fn recall(&self, thread: &Thread, cell: Cell, pair @ [first, set]: [Record; 2], bytes: u8) -> bool {
        let own_part = |set| {
            let own = self.sets.records(set).filter(|record| record.epoch() == thread.epoch);
            Record::reminder(thread.epoch, own.fold(0, |bytes, record| bytes | record.bytes()))
        };
        let (mut set, mut reminder) = (set, own_part(set));
        if !reminder.covers(thread.epoch, bytes) {
            return false;
        }
        if self.serial {
            if !first.is_void() {
                set = self.make_set(&mut self.expand(pair).collect());
                reminder = own_part(set);
            }
            cell.set_pair(Kind::Read, [reminder, set]);
        }
        let memo = thread.memory.memo(set);
        memo[0].store(set.0, Relaxed);
        memo[1].store(reminder.0, Relaxed);
        true
    }

    /// A pair with `new` first, and without what that makes needless.
    fn with_record(
        &self,
        thread: &Thread,
        pair: [Record; 2],
        kind: Kind,
        new: Record,
        own_stack: bool,
    ) -> [Record; 2] {
        let (mut first, mut rest) = (new, Records::new());
        for record in self.expand(pair) {
            // What a write races with has been reported; an unordered reader is still needed.
            let replaced = kind == Kind::Write || thread.knows(record.epoch());
            let left = if replaced { record.without(new.bytes()) } else { record };
            let shares = record.context() == first.context() || !own_stack && first == new;
            if left.bytes() != 0 && record.epoch() == new.epoch() && shares {
                first = left.with(first.bytes());
            } else if left.bytes() != 0 {
                rest.push(left);
            }
        }
        match rest[..] {
            [] => [first, Record::EMPTY],
            [second] if second.epoch() == first.epoch() => [first.with(second.bytes()), second],
            [second] => [first, second],
            _ => [first, self.make_set(&mut rest)],
        }
    }

    /// Orders records by slot and then latest first, and keeps of each only what a later one lacks.
    fn make_set(&self, records: &mut Records) -> Record {
        let key = |record: Record| (record.epoch().slot(), !record.epoch().0, record.context());
        let (records, mut len, mut slots) = (&mut records[..], 0, 0);
        // Insertion sort, since all but one or two are in order.
        for start in (0..records.len().saturating_sub(1)).rev() {
            let (record, mut place) = (records[start], start);
            while place + 1 < records.len() && key(records[place + 1]) < key(record) {
                records[place] = records[place + 1];
                place += 1;
            }
            records[place] = record;
        }
        let (mut last, mut later_bytes) = (None, 0);
        for index in 0..records.len() {
            let (record, slot) = (records[index], records[index].epoch().slot());
            if last.replace(slot) != Some(slot) {
                (later_bytes, slots) = (0, slots + 1);
            }
            let left = record.without(later_bytes);
            later_bytes |= if record.is_special() { 0 } else { record.bytes() };
            if len > 0 && key(records[len - 1]) == key(left) {
                records[len - 1] = records[len - 1].with(left.bytes());
            } else if left.bytes() != 0 {
                records[len] = left;
                len += 1;
            }
        }
        // One thread's own history of a granule is seldom another granule's too.
        let records = records[..len].iter().copied();
        if slots > 1 { self.sets.intern(records) } else { self.sets.add(records) }
    }

    /// Replaces each record of one kind. One left with no bytes goes.
    pub(crate) fn rewrite(&self, cell: Cell, kind: Kind, change: impl Fn(Record) -> Record) {
        self.store(cell, kind, self.expand(cell.pair(kind)).map(change).collect());
    }

    pub(crate) fn store(&self, cell: Cell, kind: Kind, mut records: Records) {
        records.retain(|record| record.bytes() != 0);
        let first = records.pop().unwrap_or_default();
        let second =
            if records.len() > 1 { self.make_set(&mut records) } else { records.pop().unwrap_or_default() };
        cell.set_pair(kind, [first, second]);
    }
}
