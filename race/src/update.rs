//! The records of one kind in a cell, when there is more than one.
//!
//! A cell has the latest record first. The second holds what that left over, another reader, or a set.
//! When both are of one epoch the first claims the bytes of both, so that emitted code need look no
//! further, and the second gives the stack for its own.

use std::sync::atomic::Ordering::Relaxed;

use smallvec::SmallVec;

use crate::check::{Earlier, Outcome};
use crate::record::{Epoch, Kind, Record, Special};
use crate::shadow::Cell;
use crate::{Races, Thread};

/// A set that has an epoch is worth sharing, and looking for, only if the epoch is long enough to make many.
const UNSHARED_SETS: u32 = 2;

pub(crate) type Records = SmallVec<[Record; 16]>;

/// An access to one granule that is to be recorded.
#[derive(Clone, Copy)]
pub(crate) struct Change {
    pub kind: Kind,
    pub new: Record,
    /// It must not share a stack with other bytes that were accessed in its epoch.
    pub own_stack: bool,
}

/// How many sets a thread has made in one epoch.
#[derive(Default)]
pub(crate) struct SetsMade(Epoch, u32);

impl Thread {
    #[inline(always)]
    fn shares_sets(&self) -> bool {
        self.sets_made.0 == self.epoch && self.sets_made.1 >= UNSHARED_SETS
    }

    #[inline(always)]
    fn count_set(&mut self) {
        let before = if self.sets_made.0 == self.epoch { self.sets_made.1 } else { 0 };
        self.sets_made = SetsMade(self.epoch, before.saturating_add(1));
    }
}

/// The first record of a pair, with only the bytes that it has the stack for.
#[inline(always)]
fn own_part([first, second]: [Record; 2]) -> Record {
    (if first.epoch() == second.epoch() { first.without(second.bytes()) } else { first }).with_more(false)
}

/// Adds a record to a set's, which are in order. It stands for its thread's older ones of the same bytes.
#[inline]
fn insert(records: &mut Records, mut new: Record) {
    let key = |record: Record| (record.epoch(), record.context());
    let (all, slot, mut kept, mut place) = (&mut records[..], new.epoch().slot(), 0, 0);
    for index in 0..all.len() {
        let mut record = all[index];
        if key(record) == key(new) {
            new = new.with(record.bytes());
            continue;
        }
        if record.epoch().slot() == slot && record.epoch() < new.epoch() && !new.is_special() {
            record = record.without(new.bytes());
        }
        all[kept] = record;
        kept += usize::from(record.bytes() != 0);
        place = if key(record) < key(new) { kept } else { place };
    }
    records.truncate(kept);
    records.push(new);
    records[place..].iter_mut().for_each(|record| std::mem::swap(record, &mut new));
}

impl Races {
    /// Everything that a pair stands for, with each byte given to the record that has its stack.
    #[inline]
    pub(crate) fn expand(&self, pair @ [_, second]: [Record; 2]) -> impl Iterator<Item = Record> {
        let is_set = second.is(Special::Set);
        let set = is_set.then(|| self.sets.records(second)).into_iter().flatten();
        [own_part(pair), if is_set { Record::EMPTY } else { second }]
            .into_iter()
            .filter(|r| !r.is_void())
            .chain(set)
    }

    /// Whether all that a pair has for these bytes is ordered before the thread. No special record is.
    #[inline(always)]
    pub(crate) fn is_clear(&self, thread: &Thread, [first, second]: [Record; 2], bytes: u8) -> bool {
        let harmless = |record: Record| record.bytes() & bytes == 0 || thread.knows(record.epoch());
        harmless(first)
            && (harmless(second) || second.is(Special::Set) && self.sets.records(second).all(harmless))
    }

    /// Adds the cell's conflicts with an access of `kind`. Returns whether the bytes are freed.
    #[inline(never)]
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
            if self.is_clear(thread, pair, bytes) {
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

    /// If the second record or its set has this access, returns the pair as it now is.
    #[inline(always)]
    pub(crate) fn having_already(
        &self,
        thread: &mut Thread,
        cell: Cell,
        pair: [Record; 2],
        change: Change,
    ) -> Option<[Record; 2]> {
        let (second, Change { kind, new, .. }) = (pair[1], change);
        if kind == Kind::Read && second.is(Special::Set) {
            return self.recall(thread, cell, pair, new.bytes());
        }
        second.covers(new.epoch(), new.bytes()).then_some(pair)
    }

    /// If the set has this read, lets emitted code see that next time.
    #[inline]
    fn recall(
        &self,
        thread: &mut Thread,
        cell: Cell,
        [mut first, mut set]: [Record; 2],
        bytes: u8,
    ) -> Option<[Record; 2]> {
        if set == Record::EVERYONE {
            return Some([first, set]);
        }
        if !thread.shares_sets() {
            return None;
        }
        let epoch = thread.epoch;
        let part_in = |set| Record::reminder(epoch, self.sets.bytes_in(set, epoch));
        let memo = thread.memory.memo(set);
        let mut reminder = Record(if memo[0].load(Relaxed) == set.0 { memo[1].load(Relaxed) } else { 0 });
        if reminder.epoch() != epoch {
            reminder = part_in(set);
        }
        if !reminder.covers(epoch, bytes) {
            return None;
        }
        if self.serial {
            if !first.is_void() {
                let joined = self.transition(thread, [first, set], Record::EMPTY, |thread| {
                    let mut records = self.members(set);
                    insert(&mut records, first.with_more(false));
                    let set = self.sets.intern(Some(&thread.room), &records);
                    [part_in(set), set]
                });
                set = joined[1];
                reminder = if joined[0].epoch() == epoch { joined[0] } else { part_in(set) };
            }
            first = reminder;
            cell.set_pair(Kind::Read, [first, set]);
        }
        let memo = thread.memory.memo(set);
        memo[0].store(set.0, Relaxed);
        memo[1].store(reminder.0, Relaxed);
        Some([first, set])
    }

    #[inline(always)]
    fn members(&self, set: Record) -> Records {
        let mut records = Records::new();
        self.sets.copy(set, &mut records);
        records
    }

    /// What `work` gives, unless the thread remembers it. Shared data goes through the same changes all over.
    #[inline(always)]
    fn transition(
        &self,
        thread: &Thread,
        from: [Record; 2],
        by: Record,
        work: impl FnOnce(&Thread) -> [Record; 2],
    ) -> [Record; 2] {
        let known = thread.memory.transition(from, by);
        known.get(from, by).unwrap_or_else(|| {
            let to = work(thread);
            if to[1].is_collectable() {
                known.set(from, by, to);
            }
            to
        })
    }

    /// A pair with the new record first, and without what that makes needless.
    #[inline(always)]
    pub(crate) fn with_record(&self, thread: &mut Thread, pair: [Record; 2], change: Change) -> [Record; 2] {
        let add = |thread: &Thread| self.add_record(thread, pair, change);
        match change.kind {
            _ if !thread.shares_sets() => {
                let to = add(thread);
                if pair[1].is(Special::Set) || to[1].is(Special::Set) {
                    thread.count_set();
                }
                to
            }
            Kind::Read if pair[0].more() => {
                self.transition(thread, pair, change.new.with_more(change.own_stack), add)
            }
            _ => add(thread),
        }
    }

    #[inline(never)]
    fn add_record(&self, thread: &Thread, pair: [Record; 2], change: Change) -> [Record; 2] {
        let (Change { kind, new, own_stack }, mut first) = (change, change.new);
        let mut left_of = |record: Record| {
            // What a write races with has been reported; an unordered reader is still needed.
            let replaced = kind == Kind::Write || thread.knows(record.epoch());
            let left = record.without(if replaced { new.bytes() } else { 0 });
            if record.epoch() == new.epoch()
                && left.bytes() != 0
                && (record.context() == first.context() || !own_stack && first == new)
            {
                first = left.with(first.bytes());
                return Record::EMPTY;
            }
            left
        };
        let latest =
            Some(own_part(pair)).filter(|latest| !latest.is_void()).map_or(Record::EMPTY, &mut left_of);
        let mut rest = Records::new();
        if pair[1].is(Special::Set) {
            self.sets.copy(pair[1], &mut rest);
            let (records, mut kept) = (&mut rest[..], 0);
            for index in 0..records.len() {
                records[kept] = left_of(records[index]);
                kept += usize::from(records[kept].bytes() != 0);
            }
            rest.truncate(kept);
        } else if !pair[1].is_void() {
            let left = left_of(pair[1]);
            if left.bytes() != 0 {
                rest.push(left);
            }
        }
        if latest.bytes() != 0 && rest.is_empty() {
            rest.push(latest);
        } else if latest.bytes() != 0 {
            insert(&mut rest, latest);
        }
        match rest[..] {
            [] => [first, Record::EMPTY],
            [second] if second.epoch() == first.epoch() => [first.with(second.bytes()), second],
            [second] => [first, second],
            _ if thread.shares_sets() => [first, self.sets.intern(Some(&thread.room), &rest)],
            _ => [first, self.sets.add(Some(&thread.room), rest.iter().copied())],
        }
    }

    /// Whether a read of `address` would need a set, though nothing has been seen to write there.
    #[inline(always)]
    pub fn may_be_constant(&self, address: u64) -> bool {
        self.shadow
            .existing_cell(address)
            .is_some_and(|cell| cell.first(Kind::Read).more() && cell.first(Kind::Write) == Record::EMPTY)
    }

    /// Nothing can write the granule, so its readers need not be remembered.
    pub fn make_constant(&self, address: u64) {
        self.shadow
            .existing_cell(address)
            .inspect(|cell| cell.set_pair(Kind::Read, [Record::EMPTY, Record::EVERYONE]));
    }

    /// Takes bytes that have just been written out of the reads in `pair`, and returns what is left.
    #[inline]
    pub(crate) fn trim_reads(
        &self,
        cell: Cell,
        pair @ [first, second]: [Record; 2],
        bytes: u8,
    ) -> [Record; 2] {
        let (all, rest) = (first.bytes() | second.bytes(), second.without(bytes));
        let left = match () {
            () if all & bytes == 0 => return pair,
            () if all & !bytes == 0 => [Record::EMPTY; 2],
            () if second.is(Special::Set) => {
                self.pair_of(self.expand(pair).map(|read| read.without(bytes)).collect())
            }
            () => [first.without(bytes), if rest.bytes() == 0 { Record::EMPTY } else { rest }],
        };
        cell.set_pair(Kind::Read, left);
        left
    }

    /// Replaces each record of one kind. One left with no bytes goes.
    pub(crate) fn rewrite(&self, cell: Cell, kind: Kind, change: impl Fn(Record) -> Record) {
        cell.set_pair(kind, self.pair_of(self.expand(cell.pair(kind)).map(change).collect()));
    }

    /// The last of the records goes first.
    pub(crate) fn pair_of(&self, mut records: Records) -> [Record; 2] {
        records.retain(|record| record.bytes() != 0);
        let first = records.pop().unwrap_or_default();
        if records.len() < 2 {
            return [first, records.pop().unwrap_or_default()];
        }
        let latest = records.remove(0);
        records.sort_unstable_by_key(|record| (record.epoch(), record.context()));
        insert(&mut records, latest);
        [first, self.sets.intern(None, &records)]
    }
}
