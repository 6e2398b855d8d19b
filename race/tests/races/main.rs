//! The detector, and its emitted code, against a slow and obvious model on random traces.
//!
//! The traces are the same in every run. `PROPTEST_CASES=20000` goes on to more of them.

mod leases;
mod machine;
mod model;
mod paths;
mod replay;
mod runs;
mod subject;
mod trace;

use std::cell::RefCell;

use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};
use unsnarl_race::{Kind, Limits};

use replay::{Seen, replay};
use subject::Setup;
use trace::{Step, Touch, Trace};

const TINY: Limits = Limits { clock: 6, idle_slots: 3, set_words: 8 };

fn agrees_with_the_model(serial: bool, emitted: bool, limits: Limits) -> Seen {
    let config = Config { failure_persistence: None, max_shrink_iters: 4000, ..Config::default() };
    let seed = [u8::from(serial) + 2 * u8::from(emitted) + 4 * u8::from(limits.clock == TINY.clock); 32];
    let mut runner = TestRunner::new_with_rng(config, TestRng::from_seed(RngAlgorithm::ChaCha, &seed));
    let seen = RefCell::new(Seen::default());
    let result = runner.run(&trace::traces(), |trace| {
        replay(Setup { serial, emitted, limits }, &trace, &mut seen.borrow_mut());
        Ok(())
    });
    result.unwrap_or_else(|failure| panic!("{failure}"));
    let seen = seen.into_inner();
    assert!(seen.races > 100 && seen.races_with_three_readers > 0, "{seen:?}");
    seen
}

fn with_room(serial: bool, emitted: bool) {
    let seen = agrees_with_the_model(serial, emitted, Limits::default());
    assert_eq!((seen.resets, seen.evictions), (0, 0));
}

fn with_tiny_limits(serial: bool, emitted: bool) {
    let seen = agrees_with_the_model(serial, emitted, TINY);
    assert!(seen.resets > 0 && seen.evictions > 0 && seen.collections > 0, "{seen:?}");
}

#[test]
fn a_field_keeps_its_context_between_two_bytes_that_share_one() {
    let plain = |kind, offsets, context| {
        Step::Plain(
            kind,
            Touch { offsets, shared_context: Some(context), careful: false, new_context: false },
        )
    };
    let steps = vec![
        (0, Step::Spawn),
        (0, plain(Kind::Read, 4..5, 1)),
        (0, plain(Kind::Read, 0..4, 2)),
        (0, plain(Kind::Read, 6..7, 1)),
        (1, plain(Kind::Write, 0..1, 3)),
    ];
    let (setup, mut seen) = (Setup { serial: true, emitted: false, limits: TINY }, Seen::default());
    replay(setup, &Trace { base: 0x1000, steps }, &mut seen);
    assert_eq!(seen.races, 1);
}

macro_rules! modes {
    ($($name:ident: $serial:literal, $emitted:literal;)*) => {$(
        mod $name {
            #[test]
            fn with_room() {
                super::with_room($serial, $emitted);
            }

            #[test]
            fn with_tiny_limits() {
                super::with_tiny_limits($serial, $emitted);
            }
        }
    )*};
}

modes! {
    rust_serial: true, false;
    rust_parallel: false, false;
    emitted_serial: true, true;
    emitted_parallel: false, true;
}
