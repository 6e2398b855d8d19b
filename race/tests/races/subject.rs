//! The fast detector, wired up as a tool would wire it.
//!
//! Invariant: atomic history is kept for each byte, so that whatever is lost is lost by the crate.

use std::collections::BTreeMap;
use std::ops::Range;

use unsnarl_race::{Access, AtomicHistory, Earlier, Kind, Limits, Objects, Outcome, Races, Run, Thread};

use crate::leases::Location;
use crate::machine::{Machine, Path};
use crate::model::Event;

#[derive(Clone, Copy)]
pub struct Setup {
    pub serial: bool,
    pub emitted: bool,
    pub limits: Limits,
}

pub struct Subject {
    machine: Option<Machine>,
    pub races: Races,
    atomics: BTreeMap<u64, AtomicHistory>,
}

impl Subject {
    pub fn new(setup: Setup, window: Range<u64>) -> Self {
        let races = Races::new(setup.serial, setup.limits).unwrap();
        // Reserves the shadow, without which the inline test faults.
        assert!(races.note(window.start).and(races.note(window.end)).is_some());
        Self {
            machine: setup
                .emitted
                .then(|| Machine::new(&races, Objects::<Location>::new().unwrap().layout())),
            races,
            atomics: BTreeMap::new(),
        }
    }

    pub fn run(&mut self, thread: &mut Thread, event: &Event, new_context: bool) -> Outcome {
        let access = event.access();
        let mut outcome = match event.what {
            Earlier::Plain(_) => {
                let context = Some(event.context).filter(|_| !new_context);
                // A run of single bytes has to leave nothing that the whole access would not.
                if new_context && access.size % 2 == 1 {
                    let run = Run { first: Access { size: 1, ..access }, stride: 1, count: access.size };
                    let leftovers = self.races.sweep(thread, run, event.context);
                    assert!(leftovers.is_sorted() && leftovers.iter().all(|at| event.bytes.contains(at)));
                    if leftovers.is_empty() {
                        return Outcome::default();
                    }
                }
                match self.machine.as_mut().map(|machine| machine.check(thread, access, context)) {
                    Some(Path::Inline | Path::Routine) => return Outcome::default(),
                    _ => self.races.access(thread, access, || event.context),
                }
            }
            Earlier::Free => {
                let mut outcome = Outcome::default();
                self.races.free(thread, event.bytes.clone(), event.context, &mut outcome);
                outcome
            }
            Earlier::Atomic(_) => return self.atomic(thread, event),
        };
        if outcome.marked || event.what == Earlier::Free {
            for (&at, history) in self.atomics.range(event.bytes.clone()) {
                self.races.compare_atomic(thread, history, at, access, &mut outcome);
            }
            if access.kind == Kind::Write {
                self.atomics.retain(|at, _| !event.bytes.contains(at));
            }
        }
        outcome
    }

    fn atomic(&mut self, thread: &Thread, event: &Event) -> Outcome {
        let is_settled = self.races.is_settled(thread, event.access());
        let outcome =
            if is_settled { Outcome::default() } else { self.races.touch_object(thread, event.access()) };
        for at in event.bytes.clone() {
            // Freed bytes take no mark.
            if self.races.is_marked(Access { address: at, size: 1, ..event.access() }) {
                self.races.record_atomic(
                    thread,
                    self.atomics.entry(at).or_default(),
                    event.kind(),
                    1,
                    event.context,
                );
            }
        }
        outcome
    }

    pub fn forget(&mut self, range: Range<u64>) {
        self.atomics.retain(|at, _| !range.contains(at));
        self.races.forget(range);
    }
}
