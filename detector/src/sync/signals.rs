//! Objects that pass order on and have no owner: semaphores, barriers, once-flags and annotated pairs.

use std::sync::{Arc, Mutex};

use locks::Past;
use race::{Access, Clock, Kind};
use reports::{LockKind, Misuse, What};

use super::layout::semaphore_value;
use super::{Awaited, Key, Object};
use crate::event::Event;
use crate::lock;
use crate::report::Step;

/// Each round has a clock of its own, or a quick thread's next round would order a slow one's last.
#[derive(Default)]
pub(crate) struct Barrier {
    /// Zero if unknown; then there is one endless round.
    count: u32,
    arrived: u32,
    latest: Option<Step>,
    round: Arc<Mutex<Round>>,
}

#[derive(Default)]
pub(crate) struct Round {
    past: Past,
    clock: Clock,
    is_over: bool,
}

impl Event<'_, '_> {
    pub fn signal(&mut self, key: Key) {
        if matches!(key, Key::Native(_) | Key::AnnotatedSemaphore(_)) {
            self.hand_over_post(key);
        }
        self.with_signal(key, Self::release);
    }

    pub fn await_post(&mut self, key: Key) {
        let awaited = Awaited::Object(key, LockKind::Semaphore);
        self.thread.awaits = Some(awaited);
        // The scheduler tells only of sleeps with no time-out, but any sleeper keeps a semaphore in use.
        if semaphore_value(key.address()) == 0 {
            self.with_signal(key, |_, _| {});
            self.wait_for(awaited);
        }
    }

    fn with_signal(&mut self, key: Key, work: impl FnOnce(&mut Self, &mut Clock)) {
        self.touch(key);
        self.with_object(key, |event, object| {
            if !matches!(object, Some(Object::Signal(_))) {
                *object = Some(Object::Signal(Clock::default()));
            }
            if let Some(Object::Signal(clock)) = object {
                work(event, clock);
            }
        });
    }

    pub fn receive(&mut self, key: Key) {
        self.with_object(key, |event, object| {
            if let Some(Object::Signal(clock) | Object::Once(clock)) = object {
                event.acquire(clock);
            }
        });
    }

    pub fn begin_once(&mut self, address: u64) {
        let is_new =
            self.with_object(Key::Native(address), |_, object| !matches!(object, Some(Object::Once(_))));
        let is_inner = || {
            vm::with_vector_state_saved(|| {
                let (modules, flag) = (lock(&self.detector.modules), vm::GuestAddr(address));
                modules.is_library_lock(flag) || modules.is_unwinder_state(flag)
            })
        };
        if is_new == Some(true) && is_inner() {
            return;
        }
        self.with_object(Key::Native(address), |_, object| {
            if !matches!(object, Some(Object::Once(_))) {
                *object = Some(Object::Once(Clock::default()));
            }
        });
        self.touch(Key::Native(address));
    }

    /// The library's store to a once-flag is the moment when its function has run.
    pub fn library_touches_object(&mut self, access: Access) {
        let detector = self.detector;
        detector.objects.each(&detector.races, access.address..access.address + 1, |_, object| {
            if let (Object::Once(clock), Kind::Write) = (object, access.kind) {
                self.release(clock);
            }
        });
    }

    /// Whoever opens a library that is loaded already relies on its constructors having run.
    pub fn opened_library(&mut self, handle: u64) {
        self.with_object(Key::Library(handle), |event, object| match object {
            Some(Object::Signal(clock)) => event.acquire(clock),
            _ => {
                let mut clock = Clock::default();
                event.release(&mut clock);
                *object = Some(Object::Signal(clock));
            }
        });
    }

    pub fn init_barrier(&mut self, key: Key, count: u32) {
        if count == 0 {
            self.report_misuse(Misuse::BarrierZeroCount, What::Init, key, LockKind::Barrier, None);
        }
        self.init(key, LockKind::Barrier);
        let count = if self.is_shared_with_processes(key) { 0 } else { count };
        self.replace(key, Some(Object::Barrier(Barrier { count, ..Barrier::default() })));
    }

    pub fn resize_barrier(&mut self, key: Key, count: u32) {
        self.with_object(key, |_, object| {
            if let Some(Object::Barrier(barrier)) = object {
                barrier.count = count;
                barrier.end_round_if_full();
            }
        });
    }

    pub fn arrive(&mut self, key: Key) {
        self.thread.awaits = Some(Awaited::Object(key, LockKind::Barrier));
        self.touch(key);
        let latest = Some(Step { what: What::Wait, thread: self.thread.id, stack: self.guest.stack() });
        let was_known = self.with_object(key, |event, object| {
            let was_known = matches!(object, Some(Object::Barrier(_)));
            if !was_known {
                *object = Some(Object::Barrier(Barrier::default()));
            }
            if let Some(Object::Barrier(barrier)) = object {
                event.release(&mut lock(&barrier.round).clock);
                event.thread.barrier_round = Some(barrier.round.clone());
                if barrier.count != 0 {
                    lock(&barrier.round).past.join(&event.thread.pass_on());
                }
                (barrier.arrived, barrier.latest) = (barrier.arrived.saturating_add(1), latest);
                barrier.end_round_if_full();
            }
            was_known
        });
        if was_known == Some(false) && !self.is_shared_with_processes(key) {
            self.report_misuse(Misuse::Uninitialised, What::Wait, key, LockKind::Barrier, None);
        }
    }

    /// There need be no request for the end of the wait. The thread acquires at its first event after the
    /// round is over, which comes before any report or release of its own.
    pub fn arrive_at_annotated_barrier(&mut self, key: Key) {
        self.arrive(key);
        (self.thread.awaits, self.thread.in_annotated_barrier) = (None, true);
    }

    #[inline(never)]
    pub fn leave_annotated_barrier(&mut self) {
        if self.thread.barrier_round.as_ref().is_none_or(|round| lock(round).is_over) {
            self.thread.in_annotated_barrier = false;
            self.depart();
        }
    }

    pub fn depart(&mut self) {
        if let Some(round) = self.thread.barrier_round.take() {
            let round = lock(&round);
            self.acquire(&round.clock);
            self.thread.past.join(&round.past);
        }
    }
}

impl Barrier {
    /// A wait that cannot end until more threads arrive.
    pub fn waiter(&self) -> Option<Step> {
        self.latest.filter(|_| self.count != 0)
    }

    fn end_round_if_full(&mut self) {
        if self.count != 0 && self.arrived >= self.count {
            lock(&self.round).is_over = true;
            *self = Self { count: self.count, ..Self::default() };
        }
    }
}
