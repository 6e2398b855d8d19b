//! Lets a thread that has stopped the others look at each of them.
//!
//! Invariant: a thread is listed from its first guest instruction until it retires, and does not move or
//! touch its own state while it has no permit.

use std::collections::BTreeMap;

use super::Thread;
use crate::{Guest, ThreadId, Tool, lock};

/// The address of each thread's [`Thread`]. Only the holder of a permit takes its lock.
pub(crate) type Roster = BTreeMap<ThreadId, usize>;

impl<T: Tool> Thread<T> {
    pub(super) fn enrol(&mut self) {
        let address = (&raw mut *self).expose_provenance();
        lock(&self.vcpu.engine.roster).insert(self.vcpu.id, address);
    }

    /// Shows every thread where it stands, in order of creation. The world must be stopped.
    pub fn with_every_thread<R>(&mut self, look: impl FnOnce(&mut [(&mut T::Thread, Guest)]) -> R) -> R {
        let (roster, own) = (lock(&self.vcpu.engine.roster).clone(), self.vcpu.id);
        let others = roster.into_iter().filter(|&(id, _)| id != own).map(|(_, address)| {
            // SAFETY: by the invariant the thread is there, and leaves its state alone until the world restarts.
            unsafe { &mut *std::ptr::with_exposed_provenance_mut::<Self>(address) }
        });
        let mut threads: Vec<_> = others.chain([self]).map(Self::where_stopped).collect();
        threads.sort_unstable_by_key(|(_, guest)| guest.thread());
        look(&mut threads)
    }

    fn where_stopped(&mut self) -> (&mut T::Thread, Guest<'_>) {
        let site = self.vcpu.in_call.map_or_else(|| self.here(), |(site, _)| site);
        let (_, state, guest) = self.event(site);
        (state, guest)
    }
}
