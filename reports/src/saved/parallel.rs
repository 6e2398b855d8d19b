//! Spreads the parsing and rendering of large reports over the cores.
//!
//! Invariant: it is for `unsnarl report` alone. A process that runs a guest must have no thread of ours.

use std::sync::LazyLock;
use std::thread;

/// Fewer are not worth starting a thread.
const SMALLEST_SHARE: usize = 32;

static CORES: LazyLock<usize> = LazyLock::new(|| thread::available_parallelism().map_or(1, Into::into));

/// Runs `other` on a thread of its own, if one can be had.
pub(super) fn both<A: Send, B>(other: impl Fn() -> A + Sync, own: impl FnOnce() -> B) -> (A, B) {
    thread::scope(|scope| {
        let started = thread::Builder::new().spawn_scoped(scope, &other);
        let own = own();
        (started.map_or_else(|_| other(), |thread| thread.join().expect("a panic ends the process")), own)
    })
}

/// The results, in the items' order.
pub(super) fn map<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    map_on(*CORES, items, &work)
}

fn map_on<T: Sync, R: Send>(cores: usize, items: &[T], work: &(dyn Fn(&T) -> R + Sync)) -> Vec<R> {
    if cores < 2 || items.len() < 2 * SMALLEST_SHARE {
        return items.iter().map(work).collect();
    }
    let (left, right) = items.split_at(items.len() / 2);
    let (mut results, rest) = both(|| map_on(cores / 2, left, work), || map_on(cores / 2, right, work));
    results.extend(rest);
    results
}
