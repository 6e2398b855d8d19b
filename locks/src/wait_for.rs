//! Deadlocks that have happened: cycles among blocked threads.
//!
//! Invariant: a thread is on a cycle only if the next one must move before it can. The caller leaves
//! out threads whose wait can time out.
//! Gives up: a reader that queues behind a waiting writer is not seen to wait for it.

use rustc_hash::FxHashMap;

use crate::{Mode, ThreadId};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Blocked {
    pub thread: ThreadId,
    pub wait: Wait,
}

/// What a blocked thread waits for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Wait {
    /// A lock, wanted in `mode`. Its holders may include the waiter itself.
    Lock { mode: Mode, holders: Vec<(ThreadId, Mode)> },
    /// The end of a thread.
    Join(ThreadId),
    /// Something that any thread could provide: a condition, a semaphore, a barrier or a bare futex.
    Ownerless,
}

impl Wait {
    /// The threads that must all move before this wait can end.
    pub fn blockers(&self) -> Vec<ThreadId> {
        match self {
            Wait::Lock { mode, holders } => {
                holders.iter().filter(|(_, held)| held.excludes(*mode)).map(|&(thread, _)| thread).collect()
            }
            Wait::Join(thread) => vec![*thread],
            Wait::Ownerless => Vec::new(),
        }
    }
}

/// Why no thread can run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Hang {
    /// As from [`wait_cycles`]; never empty.
    Cycles(Vec<Vec<ThreadId>>),
    /// There is no cycle: these threads wait for something that nobody is left to provide.
    Stuck(Vec<ThreadId>),
}

/// Explains a program in which every thread is blocked for good.
pub fn explain_hang(blocked: &[Blocked]) -> Hang {
    let cycles = wait_cycles(blocked);
    if cycles.is_empty() {
        Hang::Stuck(blocked.iter().map(|blocked| blocked.thread).collect())
    } else {
        Hang::Cycles(cycles)
    }
}

/// The cycles in which each thread waits for the next, and the last for the first. They are deadlocks
/// even if other threads still run.
///
/// Each starts at its lowest thread. No two share a thread, and any cycle left out shares one with them.
pub fn wait_cycles(blocked: &[Blocked]) -> Vec<Vec<ThreadId>> {
    let mut unvisited: FxHashMap<_, _> = blocked.iter().map(|each| (each.thread, &each.wait)).collect();
    let mut cycles = Vec::new();
    // A depth-first search: each thread on the path, with the blockers that are yet to be followed.
    let mut path: Vec<(ThreadId, Vec<ThreadId>)> = Vec::new();
    let mut depths = FxHashMap::default();
    let mut roots = blocked.iter().map(|each| each.thread);
    loop {
        let next = match path.last_mut() {
            Some((_, blockers)) => blockers.pop(),
            None => roots.next(),
        };
        let Some(thread) = next else {
            let Some((finished, _)) = path.pop() else { return cycles };
            depths.remove(&finished);
            continue;
        };
        if let Some(wait) = unvisited.remove(&thread) {
            depths.insert(thread, path.len());
            path.push((thread, wait.blockers()));
        } else if let Some(&depth) = depths.get(&thread) {
            let mut cycle: Vec<_> = path.drain(depth..).map(|(member, _)| member).collect();
            for member in &cycle {
                depths.remove(member);
            }
            let lowest = (0..cycle.len()).min_by_key(|&index| cycle[index]).unwrap_or(0);
            cycle.rotate_left(lowest);
            cycles.push(cycle);
        }
    }
}
