//! Synchronisation objects: what they are, and where each one's state is kept.
//!
//! Invariant: an object's first bytes are marked in shadow memory, so whatever overwrites, frees or
//! unmaps them ends its identity. Nothing that locks another object or reports runs while one is locked.

mod conditions;
mod deadlock;
mod layout;
mod lifetime;
mod locking;
mod order;
mod rust;
mod signals;

use race::{Access, Clock, Kind};

pub(crate) use deadlock::{Awaited, Waits};
pub(crate) use locking::Lock;
pub(crate) use order::LockOrder;
pub(crate) use rust::{Bid, RustCode, WordChange};
pub(crate) use signals::Round;

use crate::atomics::Atomic;
use crate::classify::Class;
use crate::event::Event;
use crate::report::Later;

/// The smallest object that a C library has.
const MARKED_BYTES: u64 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Key {
    /// The C library's object at an address.
    Native(u64),
    /// The rest are only names, which need not be addresses, and whose memory has other uses.
    AnnotatedLock(u64),
    AnnotatedSemaphore(u64),
    AnnotatedBarrier(u64),
    HappensBefore(u64),
    Stream(u64),
    Library(u64),
    /// The C library's lock around some callbacks.
    Callbacks(u64),
    /// A POSIX signal, by number.
    Signal(u64),
    /// A System V queue or set of semaphores, by its id. All POSIX queues share one key.
    Ipc(u64),
}

impl Key {
    #[inline]
    pub fn is_native(self) -> bool {
        matches!(self, Self::Native(_))
    }

    pub fn address(self) -> u64 {
        use Key::*;
        let (Native(at)
        | AnnotatedLock(at)
        | AnnotatedSemaphore(at)
        | AnnotatedBarrier(at)
        | HappensBefore(at)
        | Stream(at)
        | Signal(at)
        | Callbacks(at)
        | Ipc(at)
        | Library(at)) = self;
        at
    }
}

pub(crate) enum Object {
    Atomic(Atomic),
    Lock(Lock),
    Condition(conditions::Condition),
    Barrier(signals::Barrier),
    /// A semaphore, or anything else whose releases add up.
    Signal(Clock),
    Once(Clock),
}

impl Object {
    /// How many of its bytes are marked.
    pub fn size(&self) -> u64 {
        if let Self::Atomic(atomic) = self { atomic.size.into() } else { MARKED_BYTES }
    }
}

impl Event<'_, '_> {
    /// Runs `work` on the state of an object, which is `None` at first.
    #[inline(always)]
    pub fn with_object<R>(
        &mut self,
        key: Key,
        work: impl FnOnce(&mut Self, &mut Option<Object>) -> R,
    ) -> Option<R> {
        let detector = self.detector;
        match key {
            Key::Native(address) => {
                detector.objects.with(&detector.races, address, |object| work(self, object))
            }
            _ => Some(detector.annotations.with_object(key, |object| work(self, object))),
        }
    }

    /// Using an object counts as reading it, which finds one that is freed or still being written.
    #[inline]
    pub fn touch(&mut self, key: Key) {
        let access = Access { kind: Kind::Read, address: key.address(), size: MARKED_BYTES };
        if matches!(key, Key::Native(_)) && !self.detector.races.is_settled(&self.thread.race, access) {
            let outcome = self.detector.races.touch_object(&self.thread.race, access);
            for conflict in outcome.conflicts {
                self.report_conflict(Later::new(access, Class::AtomicMove), conflict);
            }
        }
    }
}
