//! What keeps two nestings apart in every schedule: the later thread had to wait for the earlier.
//!
//! Invariant: a lock's hand-over never counts, since its next holder might as well have come first. Nor does
//! an atomic operation outside a channel, which may be part of a lock or a reference count.
//! Gives up: a wait is taken to need the post, signal or message that ended it, though another might have.

use locks::{Past, Posts};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::event::Event;
use crate::lock;
use crate::sync::Key;
use crate::sync::layout::semaphore_value;
use crate::threads::{Stamp, Thread};

/// A thread that only ever waits must not collect semaphores without end.
const MOST_TAKEN: usize = 4;

/// By address. Nothing is kept until some thread has nested two locks.
#[derive(Default)]
pub(super) struct Handoffs {
    semaphores: FxHashMap<u64, Posts>,
    /// The slots of channels.
    messages: FxHashMap<u64, Past>,
}

/// Where a thread stood when it nested two locks.
pub(super) struct Position {
    stamp: Stamp,
    past: Past,
    semaphores: SmallVec<[u64; 2]>,
}

/// Within a segment the past only grows, so the first of two such nestings stands for the second.
impl PartialEq for Position {
    fn eq(&self, other: &Self) -> bool {
        self.stamp == other.stamp && self.semaphores == other.semaphores
    }
}

impl Position {
    pub fn of(thread: &Thread) -> Self {
        Self { stamp: thread.stamp(), past: thread.past.clone(), semaphores: thread.semaphores.clone() }
    }
}

impl crate::Detector {
    pub(super) fn are_concurrent(&self, a: &Position, b: &Position) -> bool {
        let is_gate =
            |address| lock(&self.order.handoffs).semaphores.get(address).is_some_and(Posts::is_gate);
        let precedes = |a: &Position, b: &Position| lock(&self.threads).precedes(a.stamp, b.stamp, &b.past);
        !precedes(a, b)
            && !precedes(b, a)
            && !a.semaphores.iter().any(|address| b.semaphores.contains(address) && is_gate(address))
    }
}

impl Event<'_, '_> {
    pub(in crate::sync) fn hand_over_post(&mut self, key: Key) {
        let (thread, order) = (&mut *self.thread, &self.detector.order);
        let taken = thread.semaphores.iter().position(|&address| address == key.address());
        if let Some(taken) = taken {
            thread.semaphores.remove(taken);
            thread.held.stamp_changed();
        }
        if order.is_in_use() {
            let value = if key.is_native() { semaphore_value(key.address()) } else { 0 };
            let mut handoffs = lock(&order.handoffs);
            let posts = handoffs.semaphores.entry(key.address()).or_default();
            if taken.is_some() {
                posts.give_back(value.into())
            } else {
                posts.post(thread.pass_on(), value.into())
            }
        }
    }

    /// A wait for a semaphore has succeeded.
    pub fn take_post(&mut self, key: Key) {
        let taken = &mut self.thread.semaphores;
        if !taken.contains(&key.address()) {
            taken.truncate(MOST_TAKEN - 1);
            taken.insert(0, key.address());
        }
        self.learn_from_posts(key, Posts::take);
    }

    /// The thread has read a semaphore's value.
    pub fn notice_post(&mut self, key: Key) {
        self.learn_from_posts(key, |posts| posts.next());
    }

    fn learn_from_posts(&mut self, key: Key, learn: fn(&mut Posts) -> &Past) {
        self.receive(key);
        let order = &self.detector.order;
        if order.is_in_use()
            && let Some(posts) = lock(&order.handoffs).semaphores.get_mut(&key.address())
        {
            self.thread.past.join(learn(posts));
        }
    }

    pub(in crate::sync) fn forget_posts(&mut self, key: Key) {
        if self.detector.order.is_in_use() {
            lock(&self.detector.order.handoffs).semaphores.remove(&key.address());
        }
    }

    pub(in crate::sync) fn send_message(&mut self, slot: u64) {
        lock(&self.detector.order.handoffs).messages.insert(slot, self.thread.pass_on());
    }

    /// A receiver looks at a slot until it is full, and then writes to it to give it back.
    pub(in crate::sync) fn receive_message(&mut self, slot: u64, is_done: bool) {
        let messages = &mut lock(&self.detector.order.handoffs).messages;
        let past = if is_done { messages.remove(&slot) } else { messages.get(&slot).cloned() };
        past.inspect(|past| self.thread.past.join(past));
    }
}
