//! The common race-free cases stay out of Rust. Agreement with the model cannot show that, since code that
//! left everything to Rust would agree too.

use unsnarl_race::{Access, Clock, Context, Kind, Limits, Objects, Races, Thread};

use crate::leases::Location;
use crate::machine::{Machine, Path};

const ADDRESS: u64 = 0x1000_0000;
const SIZES: [u64; 7] = [1, 2, 4, 8, 16, 32, 64];

struct Bench {
    machine: Machine,
    races: Races,
    threads: Vec<Thread>,
}

impl Bench {
    fn new(serial: bool) -> Self {
        let races = Races::new(serial, Limits::default()).unwrap();
        assert!(races.note(ADDRESS).is_some());
        let threads = (1..=4).map(|id| races.spawn(id, None).unwrap()).collect();
        Self { machine: Machine::new(&races, Objects::<Location>::new().unwrap().layout()), races, threads }
    }

    fn access(&mut self, who: usize, kind: Kind, offset: u64, size: u64) -> Path {
        let (access, context) =
            (Access { kind, address: ADDRESS + offset, size }, Context(1 + offset as u32));
        let path = self.machine.check(&mut self.threads[who], access, Some(context));
        if path == Path::Rust {
            assert!(self.races.access(&mut self.threads[who], access, || context).is_clear());
        }
        path
    }

    fn hand_over(&mut self, from: usize, to: usize) {
        let mut clock = Clock::default();
        self.races.release(&mut self.threads[from], &mut clock);
        self.threads[to].acquire(&clock);
    }
}

fn for_each_shape(test: impl Fn(&mut Bench, Kind, u64)) {
    for serial in [true, false] {
        for (kind, size) in SIZES.into_iter().flat_map(|size| [(Kind::Read, size), (Kind::Write, size)]) {
            test(&mut Bench::new(serial), kind, size);
        }
    }
}

#[test]
fn a_repeat_is_cleared_inline() {
    for_each_shape(|bench, kind, size| {
        assert_eq!(bench.access(0, kind, 0, size), Path::Routine, "{kind:?} of {size}");
        let repeat = bench.access(0, kind, 0, size);
        assert_eq!(repeat, Path::Inline, "{kind:?} of {size}");
    });
}

#[test]
fn neighbours_new_epochs_and_ordered_threads_need_no_rust() {
    for_each_shape(|bench, kind, size| {
        for (from, who) in [(0, 0), (0, 0), (0, 1), (1, 0)] {
            bench.hand_over(from, who);
            for offset in (0..size.max(8)).step_by(size as usize) {
                assert_ne!(
                    bench.access(who, kind, offset, size),
                    Path::Rust,
                    "{kind:?} of {size} at {offset}"
                );
            }
        }
    });
}

#[test]
fn constant_memory_needs_no_rust_and_is_checked_again_once_written() {
    for serial in [true, false] {
        let mut bench = Bench::new(serial);
        bench.races.make_constant(ADDRESS);
        for (who, offset) in (0..4).flat_map(|who| (0..8).map(move |offset| (who, offset))) {
            bench.hand_over(who, who);
            assert_eq!(
                [0; 2].map(|_| bench.access(who, Kind::Read, offset, 1)),
                [Path::Routine, Path::Inline]
            );
        }
        bench.access(0, Kind::Write, 0, 4);
        let read = Access { kind: Kind::Read, address: ADDRESS, size: 4 };
        assert_eq!(bench.machine.check(&mut bench.threads[1], read, Some(Context(1))), Path::Rust);
        assert_eq!(bench.races.access(&mut bench.threads[1], read, || Context(1)).conflicts.len(), 1);
    }
}

#[test]
fn a_reader_joins_the_sets_of_many_granules_with_little_rust() {
    for (serial, size) in [1, 2, 4, 8].into_iter().flat_map(|size| [(true, size), (false, size)]) {
        let mut bench = Bench::new(serial);
        let read = |granule: u64| Access { kind: Kind::Read, address: ADDRESS + granule * 8, size };
        for (who, thread) in bench.threads.iter_mut().enumerate().take(3) {
            let in_rust = (0..100).filter(|&granule| {
                let path = bench.machine.check(thread, read(granule), Some(Context(1)));
                path == Path::Rust && bench.races.access(thread, read(granule), || Context(1)).is_clear()
            });
            assert!(in_rust.count() <= 3, "reader {who} of {size} with serial {serial}");
        }
        let write = Access { kind: Kind::Write, ..read(99) };
        assert!(!bench.races.access(&mut bench.threads[3], write, || Context(2)).is_clear());
        for from in 0..3 {
            let write = Access { kind: Kind::Write, ..read(90 + from as u64) };
            assert!(!bench.races.access(&mut bench.threads[3], write, || Context(2)).is_clear());
            bench.hand_over(from, 3);
        }
        assert!(
            bench
                .races
                .access(&mut bench.threads[3], Access { kind: Kind::Write, ..read(98) }, || Context(2))
                .is_clear()
        );
    }
}

#[test]
fn readers_in_a_set_soon_need_no_rust() {
    for (serial, size) in SIZES.into_iter().flat_map(|size| [(true, size), (false, size)]) {
        let mut bench = Bench::new(serial);
        let mut round = || [0, 1, 2, 3].map(|who| bench.access(who, Kind::Read, 0, size));
        assert_eq!(round()[..2], [Path::Routine; 2], "two readers of {size} fit in a cell");
        let last = std::iter::repeat_with(round).nth(3).unwrap();
        assert!(!last.contains(&Path::Rust), "{last:?} for {size} with serial {serial}");
    }
}
