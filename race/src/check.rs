//! Checks an access against the records of its granules, and records it.

use smallvec::SmallVec;

use crate::record::{Context, Epoch, Kind, Record};
use crate::shadow::Cell;
use crate::walk::Walk;
use crate::{Races, Thread};

/// One access is reported against at most this many earlier ones.
const MOST_CONFLICTS: usize = 16;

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

/// The accesses of one instruction in one epoch, a fixed distance apart.
#[derive(Clone, Copy, Debug)]
pub struct Run {
    /// The one at the lowest address.
    pub first: Access,
    pub stride: u64,
    pub count: u64,
}

impl Races {
    pub fn access(&self, thread: &mut Thread, access: Access, context: impl FnMut() -> Context) -> Outcome {
        let mut outcome = Outcome::default();
        self.check(thread, access, context, &mut outcome);
        outcome
    }

    /// `context` is asked only if the access has to be recorded. Returning the outcome would copy it just
    /// after it was written field by field, which stalls the processor.
    #[inline(always)]
    pub fn check(
        &self,
        thread: &mut Thread,
        access: Access,
        context: impl FnMut() -> Context,
        outcome: &mut Outcome,
    ) {
        if !thread.ignores(access.kind) {
            let trouble = &mut |thread: &Thread, cell: Cell, bytes| {
                !self.compare(thread, cell, access.kind, bytes, outcome)
            };
            Walk::new(self, thread, access, context, trouble).range(access.address..access.end());
        }
    }

    /// Records what is race-free in a run. Returns the addresses of the accesses that conflict or touch a
    /// synchronisation object, or share a granule with one that does. Those are left for [`Races::access`].
    #[inline(always)]
    pub fn sweep(&self, thread: &mut Thread, run: Run, context: Context) -> Vec<u64> {
        let Run { first: first @ Access { address: start, size, .. }, stride, count } = run;
        let mut leftovers = Vec::new();
        if thread.ignores(first.kind) {
            return leftovers;
        }
        let trouble = &mut |_: &Thread, cell: Cell, _| {
            let from = (cell.granule + 1).saturating_sub(start + size).div_ceil(stride);
            let to = (cell.granule + 8 - start).div_ceil(stride).min(count);
            leftovers.extend((from..to).map(|index| start + index * stride));
            false
        };
        Walk::new(self, thread, first, || context, trouble).run(run);
        leftovers.sort_unstable();
        leftovers.dedup();
        leftovers
    }
}
