//! Condition variables. Only the mutex orders anything, since a wait may end with no signal.

use locks::{Attempt, Mode};
use reports::{LockKind, Misuse, What};

use super::layout::MutexState;
use super::locking::Unlocked;
use super::{Awaited, Key, Object};
use crate::event::Event;
use crate::report::Step;

pub(crate) struct Condition {
    mutex: Key,
    /// Threads in a wait, and how many of those no signal can have been for.
    waiters: u32,
    unsignalled: u32,
    latest: Step,
}

impl Condition {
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
            let (waiters, unsignalled, other) = match object {
                Some(Object::Condition(old)) => {
                    (old.waiters, old.unsignalled, old.unsignalled_waiter().filter(|_| old.mutex != mutex))
                }
                _ => (0, 0, None),
            };
            *object = Some(Object::Condition(Condition {
                mutex,
                waiters: waiters + 1,
                unsignalled: unsignalled + 1,
                latest,
            }));
            other
        });
        self.touch(key);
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
        self.change_condition(key, |condition| {
            condition.waiters = condition.waiters.saturating_sub(1);
            condition.unsignalled = condition.unsignalled.min(condition.waiters);
        });
        if retakes {
            self.locked(mutex, LockKind::Mutex, Mode::Exclusive, Attempt::Blocking);
        }
    }

    #[inline]
    pub fn notify(&mut self, key: Key, all: bool) {
        self.touch(key);
        self.change_condition(key, |condition| {
            condition.unsignalled = if all { 0 } else { condition.unsignalled.saturating_sub(1) };
        });
    }

    #[inline]
    fn change_condition(&mut self, key: Key, change: impl Fn(&mut Condition)) {
        self.detector.objects.each(
            &self.detector.races,
            key.address()..key.address().saturating_add(1),
            |_, object| {
                if let Object::Condition(condition) = object {
                    change(condition);
                }
            },
        );
    }
}
