//! The three things that every piece of the detector works with while it handles an event.

use std::sync::atomic::Ordering::Relaxed;

use race::{Clock, Context};
use vm::{Guest, StackId};

use crate::Detector;
use crate::threads::Thread;

const _: () = assert!(StackId::LIMIT <= Context::LIMIT);

pub(crate) struct Event<'a, 'g> {
    pub detector: &'a Detector,
    pub thread: &'a mut Thread,
    pub guest: &'a mut Guest<'g>,
}

impl Detector {
    #[inline(always)]
    pub(crate) fn handle<R>(
        &self,
        thread: &mut Thread,
        guest: &mut Guest,
        work: impl FnOnce(&mut Event) -> R,
    ) -> R {
        let mut event = Event { detector: self, thread, guest };
        if event.thread.race.has_unsure_load() {
            event.finish_acquire();
        }
        if event.thread.in_annotated_barrier {
            event.leave_annotated_barrier();
        }
        let result = work(&mut event);
        if self.races.wants_tidying() {
            guest.request_pause();
        }
        result
    }

    #[inline]
    pub(crate) fn is_threaded(&self) -> bool {
        self.threaded.load(Relaxed)
    }
}

impl Event<'_, '_> {
    #[inline(always)]
    pub fn context(&mut self) -> Context {
        Context(self.guest.stack().0)
    }

    #[inline(always)]
    pub fn release(&mut self, clock: &mut Clock) {
        self.detector.races.release(&mut self.thread.race, clock);
    }

    #[inline(always)]
    pub fn acquire(&mut self, clock: &Clock) {
        self.thread.race.acquire(clock);
    }
}
