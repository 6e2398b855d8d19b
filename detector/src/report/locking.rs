//! Lock-order cycles, deadlocks and misuse.

use locks::Cycle;
use reports::{Finding, LockKind, LockMode, Misuse, What};
use vm::{StackId, ThreadId};

use super::Step;
use super::names::lock_mode;
use crate::event::Event;
use crate::sync::{Awaited, Key};

/// A report of a process in which thousands of threads wait is no better for naming them all.
const MOST_THREADS_SHOWN: usize = 64;

pub(crate) struct Stuck {
    pub thread: ThreadId,
    pub awaited: Awaited,
    pub stack: StackId,
    /// The acquisitions that block it.
    pub holders: Vec<Step>,
}

impl Event<'_, '_> {
    pub fn report_cycle(&mut self, cycle: &Cycle) {
        if self.thread.muted > 0 {
            return;
        }
        self.with_room(|event| {
            let mut acquisition = |thread: locks::ThreadId, hold: &locks::Hold| {
                let step = Step { what: What::Lock, thread: ThreadId(thread.0), stack: StackId(hold.site.0) };
                event.step_named(step).on(event.hold_named(hold))
            };
            let edges = cycle
                .edges
                .iter()
                .map(|edge| (acquisition(edge.thread, &edge.held), acquisition(edge.thread, &edge.acquired)));
            let finding = Finding::lock_order(edges);
            event.publish(finding);
        });
    }

    pub fn report_deadlock(&mut self, threads: &[Stuck]) {
        self.with_room(|event| {
            let mut threads: Vec<_> = threads.iter().collect();
            // A join is stuck only because the other thread is.
            threads.sort_by_key(|stuck| matches!(stuck.awaited, Awaited::Thread(_)));
            let (mut waits, mut acquisitions, mut notes) = (Vec::new(), Vec::new(), Vec::new());
            for &&Stuck { thread, awaited, stack, ref holders } in threads.iter().take(MOST_THREADS_SHOWN) {
                if let Awaited::Thread(joined) = awaited {
                    notes.push(format!("thread {} is joining thread {}", thread.0, joined.0));
                }
                let wait = event.as_wait(event.step_named(Step { what: What::Wait, thread, stack }), awaited);
                let lock = wait.lock.clone().map(|lock| lock.with_mode(LockMode::Exclusive));
                let taken = |&holder| reports::Event { lock: lock.clone(), ..event.step_named(holder) };
                acquisitions.extend(holders.iter().map(taken));
                waits.push(wait);
            }
            waits.append(&mut acquisitions);
            let finding = Finding { notes, ..Finding::deadlock(waits) };
            event.publish(match threads.len().checked_sub(MOST_THREADS_SHOWN) {
                Some(more @ 1..) => finding.with_note(format!("{more} more threads are blocked too")),
                _ => finding,
            });
        });
    }

    /// Makes `event` say what its thread waits for.
    pub(super) fn as_wait(&self, event: reports::Event, awaited: Awaited) -> reports::Event {
        let lock = match awaited {
            Awaited::Thread(_) => return reports::Event { what: What::Join, ..event },
            Awaited::Object(key, kind) => self.lock_named(key.address(), kind),
            Awaited::Condition(key, _) => self.lock_named(key.address(), LockKind::Condition),
            Awaited::Lock(key, kind, mode) => self.lock_named(key.address(), kind).with_mode(lock_mode(mode)),
        };
        reports::Event { what: What::Wait, ..event }.on(lock)
    }

    /// A call names a thread that has been joined, or that the library refuses.
    pub fn report_bad_thread(&mut self, what: What) {
        self.report_once(None, |event| Ok(Finding::misuse(Misuse::InvalidThread, vec![event.present(what)])));
    }

    pub fn report_misuse(
        &mut self,
        class: Misuse,
        what: What,
        key: Key,
        kind: LockKind,
        earlier: Option<Step>,
    ) {
        self.report_once(earlier, |event| {
            let object = event.lock_named(key.address(), kind);
            let present = event.present(what).on(object.clone());
            let earlier = earlier.map(|step| event.step_named(step).on(object));
            Ok(Finding::misuse(class, [present].into_iter().chain(earlier).collect()))
        });
    }
}
