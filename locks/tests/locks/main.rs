//! Tests of the public interface, in one binary so that they link once.

mod held;
mod order;
mod order_model;
mod past;
mod scale;
mod wait_for;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use unsnarl_locks::{Attempt, Cycle, Held, Hold, LockId, Mode, Order, Site, ThreadId};

fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() }
}

fn any_mode() -> impl Strategy<Value = Mode> {
    prop_oneof![3 => Just(Mode::Exclusive), 1 => Just(Mode::Shared)]
}

fn write(lock: u64) -> Hold {
    Hold { lock: LockId(lock), address: lock * 64, mode: Mode::Exclusive, site: Site(lock as u32) }
}

fn read(lock: u64) -> Hold {
    Hold { mode: Mode::Shared, ..write(lock) }
}

/// Threads that are all concurrent, and the cycles that they have been told of.
#[derive(Default)]
struct Process {
    order: Order,
    threads: std::collections::HashMap<u32, Held>,
    cycles: Vec<Cycle>,
}

impl Process {
    fn attempt(&mut self, thread: u32, hold: Hold, attempt: Attempt) {
        if let Some(nesting) = self.threads.entry(thread).or_default().acquire(hold, attempt, 0) {
            self.cycles.extend(self.order.record(ThreadId(thread), nesting, (), |_, _| true));
        }
    }

    fn lock(&mut self, thread: u32, hold: Hold) {
        self.attempt(thread, hold, Attempt::Blocking);
    }

    fn unlock(&mut self, thread: u32, lock: u64) {
        self.threads.entry(thread).or_default().release(LockId(lock), 0);
    }

    /// Takes the locks one inside the other, and lets them all go.
    fn nest(&mut self, thread: u32, holds: &[Hold]) {
        holds.iter().for_each(|&hold| self.lock(thread, hold));
        holds.iter().rev().for_each(|hold| self.unlock(thread, hold.lock.0));
    }

    fn cycle_lengths(&self) -> Vec<usize> {
        self.cycles.iter().map(|cycle| cycle.edges.len()).collect()
    }
}
