//! Spreads the parsing and rendering of large reports over the cores.
//!
//! Invariant: a process that runs a guest must have no thread of ours, and so asks for [`Cores::One`].

use std::sync::{LazyLock, mpsc};
use std::thread;

/// Enough findings to be worth a hand-over between threads, and few enough to stay in the cache.
const SHARE: usize = 128;
/// How many results a thread may have waiting.
const AHEAD: usize = 2;

static CORES: LazyLock<usize> = LazyLock::new(|| thread::available_parallelism().map_or(1, Into::into));

#[derive(Clone, Copy)]
pub(crate) enum Cores {
    One,
    All,
}

impl Cores {
    /// The results in the items' order, each made shortly before `consume` asks for it.
    pub fn map<T: Sync, R: Send, Out>(
        self,
        items: &[T],
        work: impl Fn(&T) -> R + Sync,
        consume: impl FnOnce(&mut dyn Iterator<Item = R>) -> Out,
    ) -> Out {
        let (lanes, work) = (if matches!(self, Self::All) { items.len().min(*CORES) } else { 1 }, &work);
        if lanes < 2 {
            return consume(&mut items.iter().map(work));
        }
        thread::scope(|scope| {
            let start = |lane| {
                let (sender, results) = mpsc::sync_channel(AHEAD);
                let mut own = items.iter().skip(lane).step_by(lanes);
                let run = move || own.try_for_each(|item| sender.send(work(item))).is_ok();
                // The lane of a thread that cannot be had is closed, and its work is done below.
                let _ = thread::Builder::new().spawn_scoped(scope, run);
                results
            };
            let lanes: Vec<_> = (0..lanes).map(start).collect();
            let turns = items.iter().zip(lanes.iter().cycle());
            consume(&mut turns.map(|(item, lane)| lane.recv().unwrap_or_else(|_| work(item))))
        })
    }

    /// Works on the items a share at a time, and gives the results to `take` in order.
    pub fn in_shares<T: Sync, R: Send>(
        self,
        items: &[T],
        work: impl Fn(&[T]) -> R + Sync,
        take: impl FnMut(R),
    ) {
        let shares: Vec<_> = items.chunks(SHARE).collect();
        self.map(&shares, |share| work(share), |results| results.for_each(take));
    }
}
