//! Which thread has which entry of the vector clocks, now and in the past.
//!
//! Invariant: a slot's clock only grows, through all its tenants. A new thread takes over a slot only
//! if it is ordered after everything done in it, so no order is made up, unless [`Losses`] counts it.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::clock::Clock;
use crate::record::{Epoch, SLOTS};
use crate::thread::Memory;

/// For threads past the last real slot. They pass on order, but are not checked.
pub(crate) const BLIND: usize = SLOTS - 1;

/// A point in one thread's life.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Moment {
    pub thread: u32,
    /// What [`crate::Thread::time`] was.
    pub time: u64,
}

/// Ways in which races may have gone unseen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Losses {
    pub resets: u64,
    /// Ended threads whose slots were taken though nothing had waited for them.
    pub evictions: u64,
    pub blind_threads: u64,
    /// Accesses to memory for which no shadow could be reserved.
    pub unshadowed: usize,
}

/// Where to learn what a slot's latest tenant knows.
pub(crate) enum Knowledge {
    Live(Arc<Memory>),
    Final(Arc<Clock>),
}

struct Slot {
    /// Each tenant's first clock, and its moment then.
    tenures: Vec<(u32, Moment)>,
    knowledge: Knowledge,
}

pub(crate) struct Slots {
    /// The first is slot 1.
    slots: Vec<Slot>,
    /// The last epochs of ended threads, oldest first.
    vacant: VecDeque<Epoch>,
    pub used_up: usize,
    pub losses: Losses,
    pub spare_memory: Vec<Arc<Memory>>,
}

impl Slots {
    pub fn new() -> Self {
        Self {
            slots: vec![],
            vacant: VecDeque::new(),
            used_up: 0,
            losses: Losses::default(),
            spare_memory: vec![],
        }
    }

    pub fn reset(&mut self) {
        (self.slots, self.vacant, self.used_up) = (Vec::new(), VecDeque::new(), 0);
    }

    /// The first epoch for a thread whose clock is in `memory`.
    pub fn take(&mut self, now: Moment, memory: &Arc<Memory>, idle_limit: usize) -> Epoch {
        let knowledge = Knowledge::Live(memory.clone());
        let crowded = self.vacant.len() >= idle_limit || self.slots.len() + 1 == BLIND;
        let known = self.vacant.iter().position(|&last| memory.knows(last));
        if let Some(last) = known.or(crowded.then_some(0)).and_then(|index| self.vacant.remove(index)) {
            self.losses.evictions += u64::from(known.is_none());
            let slot = &mut self.slots[last.slot() - 1];
            slot.tenures.push((last.clock() + 1, now));
            slot.knowledge = knowledge;
            Epoch::new(last.slot(), last.clock() + 1)
        } else if self.slots.len() + 1 == BLIND {
            self.losses.blind_threads += 1;
            Epoch::new(BLIND, 1)
        } else {
            self.slots.push(Slot { tenures: vec![(1, now)], knowledge });
            Epoch::new(self.slots.len(), 1)
        }
    }

    /// The tenant made no access after `last`.
    pub fn vacate(&mut self, last: Epoch, knew: Arc<Clock>, clock_limit: u32) {
        if let Some(slot) = self.slots.get_mut(last.slot() - 1) {
            slot.knowledge = Knowledge::Final(knew);
            if last.next(clock_limit).is_some() { self.vacant.push_back(last) } else { self.used_up += 1 }
        }
    }

    pub fn moment(&self, epoch: Epoch) -> Option<Moment> {
        let tenures = &self.slots.get(epoch.slot().checked_sub(1)?)?.tenures;
        let (first, start) =
            tenures[..tenures.partition_point(|&(first, _)| first <= epoch.clock())].last()?;
        Some(Moment { time: start.time + u64::from(epoch.clock() - first), ..*start })
    }

    pub fn knowledge(&self, epoch: Epoch) -> Option<&Knowledge> {
        Some(&self.slots.get(epoch.slot().checked_sub(1)?)?.knowledge)
    }

    /// How many entries a clock needs.
    pub fn width(&self) -> usize {
        self.slots.len() + 1
    }
}
