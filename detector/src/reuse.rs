//! Memory that starts a new life: it has no history, no lock identity and no annotations.

use std::ops::Range;

use race::{Access, Outcome};

use crate::event::Event;
use crate::lock;
use crate::sync::Object;

impl Event<'_, '_> {
    /// For a heap block, or a piece of a pool.
    #[inline]
    pub fn renew(&mut self, range: Range<u64>) {
        if self.detector.is_threaded() {
            self.detector.races.forget(range.clone());
        }
        self.forget_objects(range);
    }

    /// The next thread on this stack is sure to use its top, and page faults would cost more than emptying that.
    pub fn discard_stack(&mut self, range: Range<u64>) {
        const TOP: u64 = 8 << 10;
        let top = range.end.saturating_sub(TOP).max(range.start)..range.end;
        self.discard(range.start..top.start);
        self.renew(top.clone());
        self.forget_annotations(top);
    }

    /// For a mapping that has gone.
    pub fn discard(&mut self, range: Range<u64>) {
        self.forget_objects(range.clone());
        self.detector.races.discard(range.clone());
        self.forget_annotations(range.clone());
        lock(&self.detector.large_blocks).live.extract_if(range, |_, _| true).for_each(drop);
    }

    #[inline]
    pub fn forget_objects(&mut self, range: Range<u64>) {
        let detector = self.detector;
        detector.objects.remove(&detector.races, range, |_, object| self.object_died(object));
    }

    /// Adds to `outcome` the atomic accesses that freeing the range races with.
    #[inline]
    pub fn free_objects(&mut self, range: Range<u64>, access: Access, outcome: &mut Outcome) {
        let detector = self.detector;
        detector.objects.remove(&detector.races, range, |address, object| {
            match &object {
                Object::Atomic(atomic) => {
                    detector.races.compare_atomic(
                        &self.thread.race,
                        &atomic.history,
                        address,
                        access,
                        outcome,
                    );
                }
                _ => self.freeing_object(address, &object),
            }
            self.object_died(object);
        });
    }
}
