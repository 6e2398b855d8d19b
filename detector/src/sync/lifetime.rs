//! The birth and death of synchronisation objects, and what makes either an error.
//!
//! Invariant: only a thread that is alive in this process keeps an object in use. After a `fork`, the
//! child may initialise or destroy whatever the parent's threads held.

use std::ops::Range;

use race::{Access, Conflict, Earlier, Kind, Outcome};
use reports::{LockKind, Misuse, What};

use super::layout::{MutexState, semaphore_value};
use super::locking::Origin;
use super::{Awaited, Key, Lock, MARKED_BYTES, Object};
use crate::classify::Class;
use crate::event::Event;
use crate::lock;
use crate::report::{Later, Step};

impl Event<'_, '_> {
    pub fn object_died(&mut self, object: Object) {
        if let Object::Lock(dead) = object {
            self.retire(&dead);
        }
    }

    fn retire(&mut self, dead: &Lock) {
        self.thread.held.remove(dead.id, self.thread.race.time());
        self.detector.order.forget(dead.id);
    }

    pub fn replace(&mut self, key: Key, new: Option<Object>) {
        if let Some(Some(old)) = self.with_object(key, |_, object| std::mem::replace(object, new)) {
            self.object_died(old);
        }
    }

    pub fn init(&mut self, key: Key, kind: LockKind) {
        // A `fork` handler commonly takes a lock before, and initialises it in the child.
        let is_inherited = self.thread.is_forked && !self.detector.is_threaded();
        if let Some(user) = self.end_life(key, kind).filter(|_| !is_inherited) {
            self.report_misuse(Misuse::Reinitialised, What::Init, key, kind, Some(user));
        }
    }

    pub fn destroy(&mut self, key: Key, kind: LockKind) {
        if let Some(user) = self.end_life(key, kind) {
            let class =
                if user.what == What::Lock { Misuse::DestroyLocked } else { Misuse::DestroyWithWaiters };
            self.report_misuse(class, What::Destroy, key, kind, Some(user));
        } else if let (Key::Native(address), LockKind::Mutex) = (key, kind)
            && MutexState::read(address).is_destroyed
        {
            self.report_misuse(Misuse::DestroyInvalid, What::Destroy, key, kind, None);
        }
    }

    /// Returns what a thread did that still has the object in use as a `kind`.
    fn end_life(&mut self, key: Key, kind: LockKind) -> Option<Step> {
        let old = self.with_object(key, |_, object| object.take()).flatten();
        if kind == LockKind::Semaphore {
            self.forget_posts(key);
        }
        let user = old.as_ref().and_then(|old| self.user_of(key, old));
        let user = user.filter(|&(used, _)| used == kind || !key.is_native()).map(|(_, step)| step);
        let user = user.filter(|_| !self.is_shared_with_processes(key));
        if let (Some(old), Key::Native(address), None) = (&old, key, user) {
            self.check_last_uses(address, old, |access| Later::new(access, Class::Plain));
        }
        match old {
            // The call fails or changes nothing, and the holder's unlock should not be a second finding.
            Some(Object::Lock(held)) if user.is_some() => {
                self.retire(&held);
                let spoilt = Lock { written: held.written, is_spoilt: true, ..self.new_lock(key, kind) };
                self.replace(key, Some(Object::Lock(spoilt)));
            }
            old => old.into_iter().for_each(|old| self.object_died(old)),
        }
        user
    }

    fn sleeper_on(&self, key: Key) -> Option<Step> {
        lock(&self.detector.waits).iter().find_map(|(&thread, &(awaited, stack))| {
            matches!(awaited, Awaited::Object(other, LockKind::Semaphore) if other == key).then_some(Step {
                what: What::Wait,
                thread,
                stack,
            })
        })
    }

    /// The hold or the wait that keeps an object in use.
    fn user_of(&self, key: Key, object: &Object) -> Option<(LockKind, Step)> {
        let is_live = |step: &Step| self.is_live(step.thread);
        match object {
            Object::Lock(held) if held.origin == Origin::Program => {
                let mut users = held.holders.iter().map(|holder| holder.step()).chain(held.waiters.any());
                Some((held.kind, users.find(is_live)?))
            }
            Object::Condition(condition) => {
                Some((LockKind::Condition, condition.unsignalled_waiter().filter(is_live)?))
            }
            Object::Barrier(barrier) => Some((LockKind::Barrier, barrier.waiter().filter(is_live)?)),
            Object::Signal(_) if key.is_native() && semaphore_value(key.address()) == 0 => {
                Some((LockKind::Semaphore, self.sleeper_on(key)?))
            }
            _ => None,
        }
    }

    #[inline(never)]
    pub fn freeing_object(&mut self, address: u64, object: &Object) {
        if let Some((kind, user)) = self.user_of(Key::Native(address), object) {
            let class = if user.what == What::Lock { Misuse::FreeLocked } else { Misuse::DestroyWithWaiters };
            self.report_misuse(class, What::Free, Key::Native(address), kind, Some(user));
        } else {
            self.check_last_uses(address, object, Later::free);
        }
    }

    /// Ending a lock's life writes to it, and so races with a hold that merely happens to be over.
    fn check_last_uses(&mut self, address: u64, object: &Object, later: fn(Access) -> Later) {
        let Object::Lock(Lock { origin: Origin::Program, is_spoilt: false, uses, .. }) = object else {
            return;
        };
        let (access, mut outcome) =
            (Access { kind: Kind::Write, address, size: MARKED_BYTES }, Outcome::default());
        self.detector.races.compare_atomic(&self.thread.race, uses, address, access, &mut outcome);
        for conflict in outcome.conflicts {
            self.report_conflict(later(access), Conflict { earlier: Earlier::Plain(Kind::Read), ..conflict });
        }
    }

    /// The range may be about to hold other objects, or the same ones. So they keep the order that they
    /// pass on, and lose what could be held against them.
    pub fn refresh_objects(&mut self, range: Range<u64>) {
        let detector = self.detector;
        detector.objects.each(&detector.races, range, |_, object| self.refresh(object));
    }

    pub fn refresh(&mut self, object: &mut Object) {
        match object {
            Object::Atomic(atomic) => atomic.history = Default::default(),
            Object::Lock(free) if free.holders.is_empty() => self.refresh_lock(free),
            _ => {}
        }
    }

    pub(super) fn refresh_lock(&mut self, free: &mut Lock) {
        self.retire(free);
        free.uses = Default::default();
        free.id = self.detector.order.new_id();
    }
}
