//! Fibers, which take what they know and the annotated locks that they hold from thread to thread.
//!
//! Gives up: fibers that run one after the other on a thread are ordered, so races between them go unseen.

use locks::{Attempt, Hold};
use race::Clock;
use vm::ThreadId;

use super::kind_for;
use crate::event::Event;
use crate::sync::Key;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Name {
    /// The stack that a thread started on.
    Own(ThreadId),
    Given(u64),
}

/// A fiber that is not running.
#[derive(Default)]
pub(super) struct Fiber {
    clock: Clock,
    /// Each with its number of levels.
    holds: Vec<(Hold, u32)>,
}

/// The program's name for the fiber that a thread runs, or zero for its own stack.
#[derive(Default)]
pub(super) struct Running(u64);

impl Event<'_, '_> {
    fn fiber_named(&self, handle: u64) -> Name {
        if handle == 0 { Name::Own(self.thread.id) } else { Name::Given(handle) }
    }

    pub(super) fn create_fiber(&mut self, handle: u64) {
        let mut fiber = Fiber::default();
        self.release(&mut fiber.clock);
        self.detector.annotations.change(|state| state.fibers.insert(Name::Given(handle), fiber));
    }

    pub(super) fn destroy_fiber(&mut self, handle: u64) {
        self.detector.annotations.change(|state| state.fibers.remove(&Name::Given(handle)));
    }

    pub(super) fn name_running_fiber(&mut self, handle: u64) {
        self.thread.annotating.fiber = Running(handle);
    }

    pub(super) fn switch_to_fiber(&mut self, handle: u64) {
        let Running(left) = std::mem::replace(&mut self.thread.annotating.fiber, Running(handle));
        if left == handle {
            return;
        }
        // The C library's locks belong to the thread, whichever fiber took them.
        let addresses: Vec<u64> = self.thread.held.iter().map(|hold| hold.address).collect();
        let holds = addresses.into_iter().filter_map(|address| self.suspend_hold(address)).collect();
        let mut parked = Fiber { holds, ..Fiber::default() };
        self.release(&mut parked.clock);
        let (from, to) = (self.fiber_named(left), self.fiber_named(handle));
        let resumed = self.detector.annotations.change(|state| {
            state.fibers.insert(from, parked);
            state.fibers.remove(&to).unwrap_or_default()
        });
        self.acquire(&resumed.clock);
        for (hold, levels) in resumed.holds {
            for _ in 0..levels {
                self.locked(Key::AnnotatedLock(hold.address), kind_for(hold.mode), hold.mode, Attempt::Try);
            }
        }
    }
}
