//! Feeds one trace to the detector and the model, and panics where they disagree.
//!
//! Invariant: every report must be true, always. Reports are owed again from each reset, until an eviction.

use std::ops::Range;
use std::sync::Arc;

use unsnarl_race::{Clock, Context, Earlier, Kind, Losses, Moment, Outcome, Thread};

use crate::model::{Event, Model, VectorClock};
use crate::subject::{Setup, Subject};
use crate::trace::{LOCKS, Step, Touch, Trace, WINDOW};

const MOST_THREADS: usize = 7;
/// The detector stops listing an access's conflicts here.
const MOST_CONFLICTS: usize = 16;

/// What the traces got to, so that a test can tell that it tested something.
#[derive(Clone, Copy, Debug, Default)]
pub struct Seen {
    pub races: u64,
    pub races_with_three_readers: u64,
    pub resets: u64,
    pub evictions: u64,
    pub collections: u64,
}

struct Live {
    id: u32,
    fast: Thread,
    slow: VectorClock,
}

struct Replay<'a> {
    subject: Subject,
    model: Model,
    base: u64,
    live: Vec<Live>,
    ended: Vec<(u32, Arc<Clock>, VectorClock)>,
    locks: [(Clock, VectorClock); LOCKS],
    contexts: u32,
    has_evicted: bool,
    seen: &'a mut Seen,
}

pub fn replay(setup: Setup, trace: &Trace, seen: &mut Seen) {
    let mut replay = Replay {
        subject: Subject::new(setup, trace.base..trace.base + WINDOW),
        model: Model::default(),
        base: trace.base,
        live: Vec::new(),
        ended: Vec::new(),
        locks: Default::default(),
        contexts: Context::LIMIT,
        has_evicted: false,
        seen,
    };
    replay.spawn(None);
    for (who, step) in &trace.steps {
        replay.step(who % replay.live.len(), step);
        replay.tidy();
    }
}

impl Replay<'_> {
    fn step(&mut self, who: usize, step: &Step) {
        match *step {
            Step::Spawn if self.live.len() < MOST_THREADS => self.spawn(Some(who)),
            Step::Exit if self.live.len() > 1 => {
                let mut thread = self.live.remove(who);
                self.ended.push((thread.id, self.subject.races.exit(&mut thread.fast), thread.slow));
            }
            Step::Join(which) if !self.ended.is_empty() => self.join(who, which % self.ended.len()),
            Step::Spawn | Step::Exit | Step::Join(_) => {}
            Step::Release(lock) => {
                let mut clocks = std::mem::take(&mut self.locks[lock]);
                self.release(who, &mut clocks);
                self.locks[lock] = clocks;
            }
            Step::Acquire(lock) => self.acquire(who, &self.locks[lock].clone()),
            Step::Barrier => {
                let mut clocks = Default::default();
                (0..self.live.len()).for_each(|who| self.release(who, &mut clocks));
                (0..self.live.len()).for_each(|who| self.acquire(who, &clocks));
            }
            Step::Plain(kind, ref touch) => self.touch(who, Earlier::Plain(kind), touch),
            Step::SharedRead(readers, ref touch) => {
                for reader in (0..readers).chain(0..readers) {
                    self.touch((who + reader) % self.live.len(), Earlier::Plain(Kind::Read), touch);
                }
            }
            Step::Ignored(kind, ref touch) => {
                let event = self.event(who, Earlier::Plain(kind), touch);
                let thread = &mut self.live[who].fast;
                thread.ignore(kind, true);
                assert!(self.subject.run(thread, &event, touch.new_context).is_clear());
                thread.ignore(kind, false);
            }
            Step::Atomic(kind, ref touch) => self.touch(who, Earlier::Atomic(kind), touch),
            Step::Free(ref touch) => self.touch(who, Earlier::Free, touch),
            Step::Forget(ref offsets) => self.forget(self.base + offsets.start..self.base + offsets.end),
        }
    }

    fn spawn(&mut self, parent: Option<usize>) {
        let id = (self.live.len() + self.ended.len()) as u32 + 1;
        let mut parent = parent.map(|parent| &mut self.live[parent]);
        let fast = self.subject.races.spawn(id, parent.as_mut().map(|parent| &mut parent.fast)).unwrap();
        let mut slow = VectorClock::default();
        if let Some(parent) = parent {
            slow.join(&parent.slow);
            parent.slow.tick(parent.id);
        }
        slow.tick(id);
        self.live.push(Live { id, fast, slow });
    }

    fn join(&mut self, who: usize, which: usize) {
        let (_, fast, slow) = &self.ended[which];
        self.acquire(who, &(Clock::clone(fast), slow.clone()));
    }

    fn release(&mut self, who: usize, (fast, slow): &mut (Clock, VectorClock)) {
        let thread = &mut self.live[who];
        self.subject.races.release(&mut thread.fast, fast);
        slow.join(&thread.slow);
        thread.slow.tick(thread.id);
    }

    fn acquire(&mut self, who: usize, (fast, slow): &(Clock, VectorClock)) {
        self.live[who].fast.acquire(fast);
        self.live[who].slow.join(slow);
    }

    fn forget(&mut self, range: Range<u64>) {
        self.subject.forget(range.clone());
        self.model.forget(range);
    }

    fn event(&mut self, who: usize, what: Earlier, touch: &Touch) -> Event {
        let thread = &self.live[who];
        self.contexts -= 1;
        Event {
            what,
            bytes: self.base + touch.offsets.start..self.base + touch.offsets.end,
            context: Context(touch.shared_context.unwrap_or(self.contexts)),
            moment: Moment { thread: thread.id, time: thread.fast.time() },
            clock: thread.slow.clone(),
        }
    }

    fn touch(&mut self, who: usize, what: Earlier, touch: &Touch) {
        if touch.careful {
            self.avoid_conflicts(who, what, touch);
        }
        let event = self.event(who, what, touch);
        let outcome = self.subject.run(&mut self.live[who].fast, &event, touch.new_context);
        self.check_true(&event, &outcome);
        self.take_losses();
        if !self.has_evicted {
            self.check_complete(&event, &outcome);
        }
        self.model.record(event);
    }

    fn avoid_conflicts(&mut self, who: usize, what: Earlier, touch: &Touch) {
        loop {
            let event = self.event(who, what, touch);
            let Some((at, earlier)) = self.model.conflicts(&event).next() else { return };
            let other = earlier.moment.thread;
            if earlier.what == Earlier::Free {
                self.forget(at..at + 1);
            } else if let Some(other) = self.live.iter().position(|thread| thread.id == other) {
                let mut clocks = Default::default();
                self.release(other, &mut clocks);
                self.acquire(who, &clocks);
            } else {
                self.join(who, self.ended.iter().position(|thread| thread.0 == other).unwrap());
            }
        }
    }

    fn check_true(&self, event: &Event, outcome: &Outcome) {
        for conflict in &outcome.conflicts {
            let moment = self.subject.races.moment(conflict.epoch).expect("the earlier thread is unknown");
            assert!(
                self.model.is_true(event, conflict, moment),
                "invented {conflict:?} of {moment:?} for {event:?}"
            );
            let contexts = self.model.contexts(conflict.address, conflict.earlier, moment);
            assert!(contexts.contains(&conflict.context), "{conflict:?} should have one of {contexts:?}");
        }
    }

    /// Conflicts of one kind and context are listed once, so that is how each is recognised.
    fn check_complete(&mut self, event: &Event, outcome: &Outcome) {
        let mut readers = Vec::new();
        for (at, earlier) in self.model.owed(event) {
            let contexts = self.model.contexts(at, earlier.what, earlier.moment);
            let is_listed = (outcome.conflicts.iter())
                .any(|conflict| conflict.earlier == earlier.what && contexts.contains(&conflict.context));
            assert!(
                is_listed || outcome.conflicts.len() == MOST_CONFLICTS,
                "missed {earlier:?} at {at:#x} for {event:?}, and found {outcome:?}"
            );
            if earlier.kind() == Kind::Read && !readers.contains(&earlier.moment.thread) {
                readers.push(earlier.moment.thread);
            }
        }
        self.seen.races += u64::from(self.model.owed(event).next().is_some());
        self.seen.races_with_three_readers += u64::from(readers.len() >= 3);
    }

    fn take_losses(&mut self) -> Losses {
        let losses = self.subject.races.take_losses();
        self.has_evicted |= losses.evictions != 0;
        self.seen.evictions += losses.evictions;
        losses
    }

    fn tidy(&mut self) {
        if !self.subject.races.wants_tidying() {
            return;
        }
        self.subject.races.tidy();
        if self.take_losses().resets == 0 {
            self.seen.collections += 1;
        } else {
            (self.model, self.has_evicted) = (Model::default(), false);
            self.seen.resets += 1;
        }
        self.live.iter_mut().for_each(|thread| self.subject.races.resume(&mut thread.fast));
    }
}
