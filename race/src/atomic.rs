//! The atomic accesses to one location, which race with plain ones but not with each other.

use smallvec::SmallVec;

use crate::check::{Access, Earlier, Outcome};
use crate::record::{Context, Epoch, Kind, Record};
use crate::{Races, Thread};

/// Invariant: each access is kept until one that is ordered after it, and conflicts with as much, is.
#[derive(Debug, Default)]
pub struct AtomicHistory {
    /// "More" marks a write, and in place of its bytes each has its size.
    records: SmallVec<[Record; 2]>,
    generation: u32,
}

fn kind_of(record: Record) -> Kind {
    if record.more() { Kind::Write } else { Kind::Read }
}

impl AtomicHistory {
    #[inline(always)]
    pub(crate) fn add(&mut self, kind: Kind, new: Record, is_after: impl Fn(Epoch) -> bool) {
        let weaker = |record: Record| {
            (kind == Kind::Write || kind_of(record) == Kind::Read) && record.bytes() <= new.bytes()
        };
        let (records, new, mut kept) = (&mut self.records[..], new.with_more(kind == Kind::Write), 0);
        for index in 0..records.len() {
            records[kept] = records[index];
            kept += usize::from(!(weaker(records[index]) && is_after(records[index].epoch())));
        }
        match records.get_mut(kept) {
            Some(free) => *free = new,
            None => self.records.push(new),
        }
        self.records.truncate(kept + 1);
    }
}

impl Races {
    #[inline(always)]
    pub fn record_atomic(
        &self,
        thread: &Thread,
        history: &mut AtomicHistory,
        kind: Kind,
        size: u8,
        context: Context,
    ) {
        let generation = self.generation.load(std::sync::atomic::Ordering::Relaxed);
        if std::mem::replace(&mut history.generation, generation) != generation {
            history.records.clear();
        }
        if !thread.ignores(kind) {
            history.add(kind, Record::new(thread.epoch, size, context), |earlier| thread.knows(earlier));
        }
    }

    /// Adds the conflicts of a plain access with the atomic ones at `address`.
    pub fn compare_atomic(
        &self,
        thread: &Thread,
        history: &AtomicHistory,
        address: u64,
        access: Access,
        outcome: &mut Outcome,
    ) {
        if history.generation != self.generation.load(std::sync::atomic::Ordering::Relaxed)
            || thread.ignores(access.kind)
        {
            return;
        }
        let first = address.max(access.address);
        for &record in history.records.iter().filter(|record| first - address < record.bytes().into()) {
            if (access.kind == Kind::Write || kind_of(record) == Kind::Write) && !thread.knows(record.epoch())
            {
                outcome.add(Earlier::Atomic(kind_of(record)), record, first & !7, 1 << (first % 8));
            }
        }
    }
}
