//! A run against its accesses, made one by one.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};
use unsnarl_race::{Access, Context, Kind, Limits, Races, Run};

/// A chunk of shadow ends within reach of the longer runs.
const START: u64 = 0x4000_0000 - 128;

#[test]
fn a_run_leaves_every_conflict_and_records_all_else() {
    let config = Config { failure_persistence: None, cases: 2000, ..Config::default() };
    let mut runner = TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::ChaCha));
    let sizes = prop::sample::select(vec![1u64, 2, 4, 8, 16]);
    let shapes = (0..8u64, sizes, 1..24u64, 1..12u64, 0..160u64);
    let result = runner.run(&shapes, |(offset, size, stride, count, written)| {
        let races = Races::new(true, Limits::default()).unwrap();
        let [mut writer, mut reader, mut prober] = [1, 2, 3].map(|id| races.spawn(id, None).unwrap());
        let byte = |address| Access { kind: Kind::Write, address, size: 1 };
        assert!(races.access(&mut writer, byte(START + written), || Context(1)).is_clear());

        let first = Access { kind: Kind::Read, address: START + offset, size };
        let leftovers = races.sweep(&mut reader, Run { first, stride, count }, Context(2));
        let starts: Vec<u64> = (0..count).map(|index| first.address + index * stride).collect();
        let touching = |at: u64| starts.iter().filter(move |&&start| (start..start + size).contains(&at));
        prop_assert!(touching(START + written).all(|start| leftovers.contains(start)));
        prop_assert!(leftovers.iter().all(|start| starts.contains(start)));
        prop_assert_eq!(leftovers.is_empty(), touching(START + written).next().is_none());

        for address in leftovers {
            races.access(&mut reader, Access { address, ..first }, || Context(2));
        }
        for at in START..START + 300 {
            let conflicts = races.access(&mut prober, byte(at), || Context(3)).conflicts;
            let was_read = conflicts.iter().any(|conflict| conflict.context == Context(2));
            prop_assert_eq!(was_read, touching(at).next().is_some(), "at {:#x}", at);
        }
        Ok(())
    });
    result.unwrap_or_else(|failure| panic!("{failure}"));
}
