//! Random traces over a few granules.
//!
//! Invariant: any sequence of steps is valid, so shrinking is free to drop any of them. A thread is named
//! by its place among the live ones, modulo their number.

use std::ops::Range;

use proptest::prelude::*;
use proptest::sample::select;
use unsnarl_race::Kind;

pub const LOCKS: usize = 3;
/// Every step starts below this offset.
const STARTS: u64 = 24;
pub const WINDOW: u64 = STARTS + 64;

#[derive(Clone, Debug)]
pub enum Step {
    Spawn,
    Exit,
    /// Of this ended thread.
    Join(usize),
    Release(usize),
    Acquire(usize),
    /// Every thread is ordered after every other.
    Barrier,
    Plain(Kind, Touch),
    /// This many threads make the same read, twice over.
    SharedRead(usize, Touch),
    Ignored(Kind, Touch),
    Atomic(Kind, Touch),
    Free(Touch),
    Forget(Range<u64>),
}

#[derive(Clone, Debug)]
pub struct Touch {
    pub offsets: Range<u64>,
    /// A context that other steps use too. Otherwise it has its own.
    pub shared_context: Option<u32>,
    /// The thread first synchronises with whatever it would race with. Without this, every byte would
    /// have had its first race long before its cell got into an interesting state.
    pub careful: bool,
    /// The host's routine does not know the context, as on an instruction's first run.
    pub new_context: bool,
}

#[derive(Clone, Debug)]
pub struct Trace {
    /// The address of offset 0.
    pub base: u64,
    /// Each with the thread that takes it.
    pub steps: Vec<(usize, Step)>,
}

fn aligned(sizes: &'static [u64]) -> impl Strategy<Value = Range<u64>> {
    (0..STARTS, select(sizes)).prop_map(|(at, size)| {
        let start = at - at % size.min(8);
        start..start + size
    })
}

fn offsets() -> impl Strategy<Value = Range<u64>> {
    prop_oneof![
        // One crowded granule.
        6 => aligned(&[1, 2, 4, 4, 8]).prop_map(|at| at.start % 8 + 8..at.start % 8 + 8 + (at.end - at.start)),
        4 => aligned(&[1, 2, 4, 8, 16, 32, 64]),
        2 => (0..STARTS, select(&[2, 4, 8, 16][..])).prop_map(|(at, size)| at..at + size),
        1 => (0..STARTS, 1..=64u64).prop_map(|(at, size)| at..at + size),
    ]
}

fn touch(offsets: impl Strategy<Value = Range<u64>>) -> impl Strategy<Value = Touch> {
    (offsets, prop::option::of(1..4u32), prop::bool::weighted(0.85), prop::bool::weighted(0.1)).prop_map(
        |(offsets, shared_context, careful, new_context)| Touch {
            offsets,
            shared_context,
            careful,
            new_context,
        },
    )
}

fn step() -> impl Strategy<Value = Step> {
    let kind = || select(&[Kind::Read, Kind::Write][..]);
    let synchronisation = prop_oneof![
        3 => Just(Step::Spawn),
        2 => Just(Step::Exit),
        1 => (0..8usize).prop_map(Step::Join),
        3 => (0..LOCKS).prop_map(Step::Release),
        3 => (0..LOCKS).prop_map(Step::Acquire),
        1 => Just(Step::Barrier),
    ];
    prop_oneof![
        14 => synchronisation,
        18 => touch(offsets()).prop_map(|touch| Step::Plain(Kind::Read, touch)),
        14 => touch(offsets()).prop_map(|touch| Step::Plain(Kind::Write, touch)),
        3 => (2..6usize, touch(offsets())).prop_map(|(readers, touch)| Step::SharedRead(readers, touch)),
        1 => (kind(), touch(offsets())).prop_map(|(kind, touch)| Step::Ignored(kind, touch)),
        3 => (kind(), touch(aligned(&[1, 2, 4, 8, 16]))).prop_map(|(kind, touch)| Step::Atomic(kind, touch)),
        1 => touch(aligned(&[8, 16, 24])).prop_map(Step::Free),
        2 => offsets().prop_map(Step::Forget),
    ]
}

pub fn traces() -> impl Strategy<Value = Trace> {
    // In the middle of things; where an address's low byte wraps; across two chunks of shadow.
    let base = select(&[0x5555_0000_1040, 0x7ffe_0000_10f0, (3 << 30) - 16][..]);
    // A thread tends to take several steps in a row, as it does in one epoch.
    let turns = prop::collection::vec((prop::option::weighted(0.4, 0..8usize), step()), 1..120);
    (base, 0..4usize, turns).prop_map(|(base, children, turns)| {
        let turns = turns.into_iter().scan(0, |running, (next, step)| {
            *running = next.unwrap_or(*running);
            Some((*running, step))
        });
        Trace { base, steps: std::iter::repeat_n((0, Step::Spawn), children).chain(turns).collect() }
    })
}
