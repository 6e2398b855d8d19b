//! The lock order against a model that keeps every nesting and tries every chain of them.

use std::collections::HashSet;

use proptest::prelude::*;
use unsnarl_locks::{Attempt, Cycle, Held, Hold, LockId, Mode, Order, Site, ThreadId};

use crate::{any_mode, seeded, write};

const THREADS: usize = 4;
const LOCKS: usize = 6;

#[derive(Clone, Debug)]
enum Step {
    Acquire(usize, Mode, Attempt),
    ReleaseOldest,
    /// Takes enough private locks to push all others into the outer part of the nest.
    Bury(Attempt),
}

/// A thread takes some steps and releases everything; then a lock may die and be replaced.
#[derive(Clone, Debug)]
struct Episode {
    thread: usize,
    advances_stamp: bool,
    steps: Vec<Step>,
    dies: Option<usize>,
}

fn any_episode() -> impl Strategy<Value = Episode> {
    let attempt = || prop_oneof![5 => Just(Attempt::Blocking), 1 => Just(Attempt::Try)];
    let step = prop_oneof![
        12 => (0..LOCKS, any_mode(), attempt()).prop_map(|(lock, mode, how)| Step::Acquire(lock, mode, how)),
        1 => Just(Step::ReleaseOldest),
        1 => attempt().prop_map(Step::Bury),
    ];
    let steps = prop::collection::vec(step, 2..5);
    (0..THREADS, prop::bool::weighted(0.2), steps, prop::option::weighted(0.1, 0..LOCKS))
        .prop_map(|(thread, advances_stamp, steps, dies)| Episode { thread, advances_stamp, steps, dies })
}

fn concurrent(a: &u32, b: &u32) -> bool {
    a.abs_diff(*b) < 2
}

struct Nest {
    thread: ThreadId,
    stamp: u32,
    held: Vec<Hold>,
    acquired: Hold,
}

fn conflict(a: &Hold, b: &Hold) -> bool {
    a.lock == b.lock && a.mode.excludes(b.mode)
}

impl Nest {
    fn can_meet(&self, other: &Nest) -> bool {
        let gated = self.held.iter().any(|a| other.held.iter().any(|b| conflict(a, b)));
        self.thread != other.thread && concurrent(&self.stamp, &other.stamp) && !gated
    }

    fn waits_for(&self, other: &Nest) -> bool {
        other.held.iter().any(|hold| conflict(hold, &self.acquired))
    }
}

#[derive(Default)]
struct Model {
    nests: Vec<Nest>,
}

impl Model {
    fn closes(&self, chain: &[&Nest]) -> bool {
        let last = chain[chain.len() - 1];
        last.waits_for(chain[0])
            || (self.nests.iter())
                .filter(|next| last.waits_for(next) && chain.iter().all(|nest| nest.can_meet(next)))
                .any(|next| self.closes(&[chain, &[next]].concat()))
    }

    fn check(&self, cycle: &Cycle) {
        let nest_at = |site| self.nests.iter().find(|nest| nest.acquired.site == site).unwrap();
        let nests: Vec<_> = cycle.edges.iter().map(|edge| nest_at(edge.acquired.site)).collect();
        for (index, (edge, nest)) in cycle.edges.iter().zip(&nests).enumerate() {
            assert!(edge.thread == nest.thread && nest.held.contains(&edge.held));
            assert!(conflict(&edge.acquired, &cycle.edges[(index + 1) % nests.len()].held));
            assert!(nests[..index].iter().all(|other| other.can_meet(nest)));
        }
    }
}

#[derive(Default)]
struct Comparison {
    order: Order<u32>,
    model: Model,
    threads: [(Held, u32); THREADS],
    reported: HashSet<(LockId, LockId)>,
    /// The source of lock ids and of sites, which tell acquisitions apart.
    serial: u32,
}

impl Comparison {
    fn mint(&mut self) -> u64 {
        self.serial += 1;
        self.serial.into()
    }

    fn acquire(&mut self, index: usize, hold: Hold, attempt: Attempt) {
        let acquired = Hold { site: Site(self.mint() as u32), ..hold };
        let (thread, (held, stamp)) = (ThreadId(index as u32), &mut self.threads[index]);
        let mut expected = false;
        if attempt == Attempt::Blocking && held.get(hold.lock).is_none() {
            let nest = Nest { thread, stamp: *stamp, held: held.iter().collect(), acquired };
            expected = self.model.closes(&[&nest]);
            self.model.nests.push(nest);
        }
        let nesting = held.acquire(acquired, attempt, 0);
        match nesting.and_then(|nesting| self.order.record(thread, nesting, *stamp, concurrent)) {
            Some(cycle) => {
                self.model.check(&cycle);
                let edges = || cycle.edges.iter().map(|edge| (edge.held.lock, edge.acquired.lock));
                assert!(edges().any(|edge| !self.reported.contains(&edge)), "reported twice: {cycle:?}");
                self.reported.extend(edges());
            }
            None => assert!(!expected || !self.reported.is_empty(), "missed the first cycle"),
        }
    }

    fn play(&mut self, episode: Episode, locks: &mut [u64; LOCKS]) {
        let thread = episode.thread;
        if episode.advances_stamp {
            self.threads[thread].1 += 1;
            self.threads[thread].0.stamp_changed();
        }
        for step in episode.steps {
            match step {
                Step::Acquire(lock, mode, how) => {
                    self.acquire(thread, Hold { mode, ..write(locks[lock]) }, how)
                }
                Step::ReleaseOldest => _ = self.release_oldest(thread),
                Step::Bury(how) => (0..9).for_each(|_| {
                    let private = write(self.mint());
                    self.acquire(thread, private, how);
                }),
            }
        }
        while self.release_oldest(thread).is_some() {}
        if let Some(lock) = episode.dies {
            let dead = LockId(std::mem::replace(&mut locks[lock], self.mint()));
            self.order.forget(dead);
            self.model.nests.retain(|nest| nest.acquired.lock != dead);
        }
    }

    fn release_oldest(&mut self, thread: usize) -> Option<Hold> {
        let held = &mut self.threads[thread].0;
        let oldest = held.iter().next()?;
        held.remove(oldest.lock, 0)
    }
}

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn reports_only_deadlocks_and_never_misses_the_first(
        episodes in prop::collection::vec(any_episode(), 0..16),
    ) {
        let mut comparison = Comparison::default();
        let mut locks = std::array::from_fn(|_| comparison.mint());
        episodes.into_iter().for_each(|episode| comparison.play(episode, &mut locks));
    }
}
