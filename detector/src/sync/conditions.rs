//! Condition variables. Only the mutex orders accesses, since a wait may end with no signal.

use locks::{Attempt, Mode, Past};
use reports::{LockKind, Misuse, What};

use super::layout::MutexState;
use super::locking::Unlocked;
use super::{Awaited, Key, Object};
use crate::event::Event;
use crate::report::Step;
use crate::threads::Thread;

pub(crate) struct Condition {
    mutex: Key,
    /// Threads in a wait, and how many of those no signal can have been for.
    waiters: u32,
    unsignalled: u32,
    latest: Step,
    /// That of the signallers whose waiters have yet to wake.
    past: Past,
}

/// The condition waits that will take a mutex back.
#[derive(Default)]
pub(super) struct Waiters {
    count: u32,
    /// Its thread may have left while others stay.
    latest: Option<Step>,
}

impl Waiters {
    pub fn any(&self) -> Option<Step> {
        self.latest.filter(|_| self.count > 0)
    }
}

impl Condition {
    fn has_signalled_waiter(&self) -> bool {
        self.waiters > self.unsignalled
    }

    pub fn unsignalled_waiter(&self) -> Option<Step> {
        (self.unsignalled > 0).then_some(self.latest)
    }
}

impl Event<'_, '_> {
    /// Returns whether the mutex was let go, and so is to be taken again.
    pub fn begin_wait(&mut self, key: Key, mutex: Key) -> bool {
        self.thread.awaits = Some(Awaited::Condition(key, mutex));
        let latest = Step { what: What::Wait, thread: self.thread.id, stack: self.guest.stack() };
        let with_other_mutex = self.with_object(key, |_, object| {
            let (waiters, unsignalled, other, past) = match object {
                Some(Object::Condition(old)) => (
                    old.waiters,
                    old.unsignalled,
                    old.unsignalled_waiter().filter(|_| old.mutex != mutex),
                    old.past.clone(),
                ),
                _ => (0, 0, None, Past::default()),
            };
            *object = Some(Object::Condition(Condition {
                mutex,
                waiters: waiters + 1,
                unsignalled: unsignalled + 1,
                latest,
                past,
            }));
            other
        });
        self.touch(key);
        self.change_waiters(mutex, |waiters| {
            *waiters = Waiters { count: waiters.count + 1, latest: Some(latest) }
        });
        let unlocked = self.let_go(mutex, LockKind::Mutex);
        let complaint = match unlocked {
            Unlocked::Done => with_other_mutex
                .flatten()
                .filter(|other| self.is_live(other.thread))
                .map(|other| (Misuse::ConditionTwoMutexes, Some(other))),
            Unlocked::Partly => Some((Misuse::WaitRecursive, None)),
            Unlocked::WrongKind => Some((Misuse::WaitInvalid, None)),
            Unlocked::NotHeld => {
                self.explain_not_held(mutex, [Misuse::WaitUnlocked, Misuse::WaitForeign, Misuse::WaitInvalid])
            }
        };
        if let Some((class, earlier)) = complaint.filter(|_| !self.is_shared_with_processes(key)) {
            let (culprit, kind) = if unlocked == Unlocked::Done {
                (key, LockKind::Condition)
            } else {
                (mutex, LockKind::Mutex)
            };
            self.report_misuse(class, What::Wait, culprit, kind, earlier);
        }
        // A mutex that checks its owner makes the wait fail, and any other is taken as if it had been held.
        unlocked != Unlocked::NotHeld || !MutexState::read(mutex.address()).checks_owner
    }

    pub fn end_wait(&mut self, key: Key, mutex: Key, retakes: bool) {
        self.change_condition(key, |thread, condition| {
            thread.past.join(&condition.past);
            condition.waiters = condition.waiters.saturating_sub(1);
            condition.unsignalled = condition.unsignalled.min(condition.waiters);
            if !condition.has_signalled_waiter() {
                condition.past = Past::default();
            }
        });
        self.change_waiters(mutex, |waiters| waiters.count = waiters.count.saturating_sub(1));
        if retakes {
            self.locked(mutex, LockKind::Mutex, Mode::Exclusive, Attempt::Blocking);
        }
    }

    fn change_waiters(&mut self, mutex: Key, change: impl FnOnce(&mut Waiters)) {
        self.with_object(mutex, |_, object| {
            if let Some(Object::Lock(lock)) = object {
                change(&mut lock.waiters);
            }
        });
    }

    #[inline]
    pub fn notify(&mut self, key: Key, all: bool) {
        self.touch(key);
        self.change_condition(key, |thread, condition| {
            if condition.unsignalled > 0 {
                condition.past.join(&thread.pass_on());
            }
            condition.unsignalled = if all { 0 } else { condition.unsignalled.saturating_sub(1) };
        });
    }

    #[inline]
    fn change_condition(&mut self, key: Key, change: impl Fn(&mut Thread, &mut Condition)) {
        self.detector.objects.each(
            &self.detector.races,
            key.address()..key.address().saturating_add(1),
            |_, object| {
                if let Object::Condition(condition) = object {
                    change(self.thread, condition);
                }
            },
        );
    }
}
