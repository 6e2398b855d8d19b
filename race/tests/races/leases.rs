//! Atomic operations under leases, against the same operations all made in Rust.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};
use unsnarl_race::emit::Operation;
use unsnarl_race::{
    Access, AtomicHistory, Clock, Context, Epoch, Kind, Leasable, Limits, Objects, Outcome, Races, Thread,
};

use crate::machine::{Machine, Path};

const ADDRESSES: [u64; 3] = [0x1000_0000, 0x1000_0004, 0x5000_0040];

#[derive(Default)]
pub struct Location(Clock, AtomicHistory);

impl Leasable for Location {
    fn atomic(&mut self) -> Option<(&mut Clock, &mut AtomicHistory)> {
        Some((&mut self.0, &mut self.1))
    }
}

struct World {
    machine: Option<Machine>,
    races: Races,
    objects: Objects<Location>,
    threads: Vec<Thread>,
    epochs: Vec<Epoch>,
    leased: usize,
}

impl World {
    fn new(serial: bool, emitted: bool) -> Self {
        let (races, objects) = (Races::new(serial, Limits::default()).unwrap(), Objects::new().unwrap());
        let threads = (1..=3).map(|id| races.spawn(id, None).unwrap()).collect();
        let machine = emitted.then(|| Machine::new(&races, objects.layout()));
        Self { machine, races, objects, threads, epochs: vec![], leased: 0 }
    }

    fn operate(&mut self, who: usize, operation: Operation, address: u64, context: Context) {
        let kind = if operation == Operation::Load { Kind::Read } else { Kind::Write };
        let (thread, access) = (&mut self.threads[who], Access { kind, address, size: 4 });
        self.epochs.push(thread.epoch());
        let path = self.machine.as_mut().map(|machine| machine.atomic(thread, operation, access, context));
        if path == Some(Path::Routine) {
            return self.leased += 1;
        }
        self.objects.take_unsure_load(thread);
        self.objects.with_lease(&self.races, address, |location, lease| {
            let Location(clock, history) = location.get_or_insert_default();
            if operation != Operation::Store {
                thread.acquire(clock);
            }
            self.races.record_atomic(thread, history, kind, 4, context);
            if thread.knows_all(clock) {
                lease.grant(thread, [4, if kind == Kind::Write { 4 } else { 0 }]);
            }
            if kind == Kind::Write {
                self.races.release(thread, clock);
            }
        });
    }

    /// What each thread knows and the time that it has reached, and whether a plain access would race.
    fn observe(&self) -> impl PartialEq + std::fmt::Debug + use<> {
        let of_thread = |thread: &Thread| {
            let races = [Kind::Read, Kind::Write].map(|kind| {
                ADDRESSES.map(|address| {
                    let mut outcome = Outcome::default();
                    self.objects.each(&self.races, address..address + 1, |_, Location(_, history)| {
                        let access = Access { kind, address, size: 4 };
                        self.races.compare_atomic(thread, history, address, access, &mut outcome);
                    });
                    outcome.is_clear()
                })
            });
            (self.epochs.iter().map(|&epoch| thread.knows(epoch)).collect::<Vec<_>>(), thread.time(), races)
        };
        self.threads.iter().map(of_thread).collect::<Vec<_>>()
    }
}

#[test]
fn leases_change_no_order_and_no_verdict() {
    let config = Config { failure_persistence: None, cases: 100, ..Config::default() };
    let mut runner = TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::ChaCha));
    let operations =
        prop::collection::vec((prop::sample::select(&Operation::ALL[..]), 0..ADDRESSES.len()), 1..10);
    let turns = prop::collection::vec((0..3usize, operations), 1..10);
    let leased = std::cell::Cell::new(0);
    let result = runner.run(&(any::<bool>(), turns), |(serial, turns)| {
        let mut worlds = [true, false].map(|emitted| World::new(serial, emitted));
        for (who, operations) in turns {
            for (index, (operation, at)) in operations.into_iter().enumerate() {
                let context = Context(index as u32 + 1);
                worlds.iter_mut().for_each(|world| world.operate(who, operation, ADDRESSES[at], context));
            }
        }
        prop_assert_eq!(worlds[0].observe(), worlds[1].observe());
        leased.set(leased.get() + worlds[0].leased);
        Ok(())
    });
    result.unwrap_or_else(|failure| panic!("{failure}"));
    assert!(leased.get() > 300, "only {} operations were leased", leased.get());
}
