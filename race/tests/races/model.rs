//! The slow, obvious detector: full vector clocks, and every access to every byte.
//!
//! Invariant: it shares no logic with the crate. It says which reports are true, and which are owed.

use std::collections::BTreeMap;
use std::ops::Range;

use unsnarl_race::{Access, Conflict, Context, Earlier, Kind, Moment};

#[derive(Clone, Debug, Default)]
pub struct VectorClock(BTreeMap<u32, u64>);

impl VectorClock {
    pub fn tick(&mut self, thread: u32) {
        *self.0.entry(thread).or_default() += 1;
    }

    pub fn join(&mut self, other: &Self) {
        for (&thread, &time) in &other.0 {
            self.0.insert(thread, time.max(self.get(thread)));
        }
    }

    fn get(&self, thread: u32) -> u64 {
        self.0.get(&thread).copied().unwrap_or(0)
    }
}

#[derive(Clone, Debug)]
pub struct Event {
    pub what: Earlier,
    pub bytes: Range<u64>,
    pub context: Context,
    /// The detector's name for the thread and its epoch. It plays no part in ordering.
    pub moment: Moment,
    pub clock: VectorClock,
}

impl Event {
    pub fn kind(&self) -> Kind {
        match self.what {
            Earlier::Plain(kind) | Earlier::Atomic(kind) => kind,
            Earlier::Free => Kind::Write,
        }
    }

    pub fn access(&self) -> Access {
        Access { kind: self.kind(), address: self.bytes.start, size: self.bytes.end - self.bytes.start }
    }

    fn is_atomic(&self) -> bool {
        matches!(self.what, Earlier::Atomic(_))
    }

    fn is_aligned_field(&self) -> bool {
        let Access { address, size, .. } = self.access();
        size >= 4 && size.is_power_of_two() && address.is_multiple_of(size.min(8))
    }

    fn precedes(&self, later: &Self) -> bool {
        self.clock.get(self.moment.thread) <= later.clock.get(self.moment.thread)
    }

    fn conflicts_with(&self, later: &Self) -> bool {
        let writes = self.kind() == Kind::Write || later.kind() == Kind::Write;
        self.what == Earlier::Free
            || writes && !(self.is_atomic() && later.is_atomic()) && !self.precedes(later)
    }
}

#[derive(Default)]
struct Byte {
    /// Indexes in the log, since the byte was last allocated or freed.
    events: Vec<usize>,
    /// Like FastTrack, the detector promises only the first race on a byte.
    has_raced: bool,
}

#[derive(Default)]
pub struct Model {
    log: Vec<Event>,
    bytes: BTreeMap<u64, Byte>,
}

impl Model {
    fn history(&self, address: u64) -> impl Iterator<Item = &Event> {
        self.bytes.get(&address).into_iter().flat_map(|byte| &byte.events).map(|&index| &self.log[index])
    }

    fn is_freed(&self, address: u64) -> bool {
        self.history(address).any(|event| event.what == Earlier::Free)
    }

    /// Every earlier event that `event` conflicts with, once for each byte in common.
    pub fn conflicts<'a>(&'a self, event: &'a Event) -> impl Iterator<Item = (u64, &'a Event)> {
        let all = event.bytes.clone().flat_map(|at| self.history(at).map(move |earlier| (at, earlier)));
        all.filter(|(_, earlier)| earlier.conflicts_with(event))
    }

    /// The conflicts that must not go unseen: on a byte that has had no race, those with events for which
    /// no later one stands.
    pub fn owed<'a>(&'a self, event: &'a Event) -> impl Iterator<Item = (u64, &'a Event)> {
        self.conflicts(event).filter(|&(at, earlier)| {
            let stands_for_it = |later: &Event| {
                let is_as_strong = later.kind() == Kind::Write || later.what == earlier.what;
                is_as_strong && earlier.precedes(later)
            };
            let mut since = self.history(at).skip_while(|&other| !std::ptr::eq(other, earlier)).skip(1);
            !self.bytes[&at].has_raced && !since.any(stands_for_it)
        })
    }

    pub fn is_true(&self, event: &Event, conflict: &Conflict, moment: Moment) -> bool {
        self.conflicts(event).any(|(at, earlier)| {
            (at, earlier.what, earlier.moment) == (conflict.address, conflict.earlier, moment)
        })
    }

    /// The contexts that may stand for what a thread did to a byte in one epoch: those of its accesses to
    /// the byte and, unless they were all of aligned fields, those of its accesses to the granule.
    pub fn contexts(&self, address: u64, what: Earlier, moment: Moment) -> Vec<Context> {
        let alike = |event: &&Event| (event.what, event.moment) == (what, moment);
        let own = || self.history(address).filter(alike);
        if !matches!(what, Earlier::Plain(_)) || own().all(Event::is_aligned_field) {
            return own().map(|event| event.context).collect();
        }
        let nearby = |event: &&Event| event.bytes.start <= address | 7 && event.bytes.end > address & !7;
        self.log.iter().filter(alike).filter(nearby).map(|event| event.context).collect()
    }

    pub fn record(&mut self, event: Event) {
        let raced: Vec<u64> = self.conflicts(&event).map(|(at, _)| at).collect();
        for at in event.bytes.clone() {
            if event.what == Earlier::Free {
                self.bytes.insert(at, Byte { events: vec![self.log.len()], has_raced: false });
            } else if !self.is_freed(at) {
                let byte = self.bytes.entry(at).or_default();
                byte.events.push(self.log.len());
                byte.has_raced |= raced.contains(&at);
            }
        }
        self.log.push(event);
    }

    /// A freed granule comes back whole.
    pub fn forget(&mut self, range: Range<u64>) {
        for at in range.start & !7..range.end.next_multiple_of(8) {
            if range.contains(&at) || self.is_freed(at) {
                self.bytes.remove(&at);
            }
        }
    }
}
