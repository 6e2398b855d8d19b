//! The runs of an unrolled loop, which take turns over the same memory.
//!
//! Only accesses narrower than [`OWN_STACK`] are joined: the joined run has the stack of one of them.

use smallvec::SmallVec;

use super::{Ended, Slot};
use crate::tool::Run;

const OWN_STACK: u64 = 4;

/// One run with no gaps that stands for several of these, and their slots.
pub(super) fn join(ended: &[Ended]) -> Option<(Ended, SmallVec<[Slot; 8]>)> {
    ended.iter().find_map(|&head| {
        let Run { first, stride, count } = head.run;
        if first.size >= OWN_STACK || stride <= first.size || !stride.is_multiple_of(first.size) {
            return None;
        }
        let sibling = |offset: u64| {
            let shape = |run: Run| (run.first.kind, run.first.size, run.first.tag, run.stride, run.count);
            let fits = |other: &&Ended| {
                other.run.first.address == first.address + offset
                    && shape(other.run) == shape(head.run)
                    && other.open.shadow_sp == head.open.shadow_sp
            };
            Some(ended.iter().find(fits)?.open.slot)
        };
        let slots: SmallVec<_> =
            (0..stride).step_by(first.size as usize).map(sibling).collect::<Option<_>>()?;
        Some((
            Ended { run: Run { first, stride: first.size, count: count * slots.len() as u64 }, ..head },
            slots,
        ))
    })
}
