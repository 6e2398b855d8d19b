//! The lock order that all threads share.
//!
//! Invariant: a lock that is in the order has its flag set. Most locks are never nested, and their flags
//! let them die without taking the order's own lock.

mod handoffs;

use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use locks::{LockId, Losses, Nesting, Order};
use vm::with_vector_state_saved;

use crate::event::Event;
use crate::lock;
use handoffs::{Handoffs, Position};

/// Locks whose numbers differ by a multiple of this share a flag.
const FLAGS: usize = 1 << 16;

pub(crate) struct LockOrder {
    graph: Mutex<Order<Position>>,
    handoffs: Mutex<Handoffs>,
    is_in_use: AtomicBool,
    nested: Box<[AtomicBool]>,
    created: AtomicU64,
}

impl Default for LockOrder {
    fn default() -> Self {
        let nested = (0..FLAGS).map(|_| AtomicBool::new(false)).collect();
        Self {
            graph: Mutex::default(),
            handoffs: Mutex::default(),
            is_in_use: AtomicBool::new(false),
            nested,
            created: AtomicU64::new(0),
        }
    }
}

impl LockOrder {
    pub fn new_id(&self) -> LockId {
        LockId(self.created.fetch_add(1, Relaxed) + 1)
    }

    /// Whether any thread has nested two locks.
    #[inline]
    pub fn is_in_use(&self) -> bool {
        self.is_in_use.load(Relaxed)
    }

    fn flag(&self, id: LockId) -> &AtomicBool {
        &self.nested[id.0 as usize % FLAGS]
    }

    pub fn forget(&self, id: LockId) {
        if self.flag(id).load(Relaxed) {
            lock(&self.graph).forget(id);
        }
    }

    pub fn losses(&self) -> Losses {
        lock(&self.graph).losses()
    }
}

impl Event<'_, '_> {
    #[inline(never)]
    pub(super) fn nested(&mut self, nesting: Nesting) {
        self.notice_end_of_scope();
        let (detector, thread) = (self.detector, locks::ThreadId(self.thread.id.0));
        nesting.locks().for_each(|id| detector.order.flag(id).store(true, Relaxed));
        detector.order.is_in_use.store(true, Relaxed);
        self.thread.has_news = true;
        let cycle = with_vector_state_saved(|| {
            let concurrent = |a: &_, b: &_| detector.are_concurrent(a, b);
            lock(&detector.order.graph).record(thread, nesting, Position::of(self.thread), concurrent)
        });
        cycle.inspect(|cycle| self.report_cycle(cycle));
    }
}
