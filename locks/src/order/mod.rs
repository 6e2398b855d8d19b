//! Deadlocks that another schedule could run into.
//!
//! Invariant: a cycle is reported only if all its threads could be waiting at once. Each edge is by a
//! different thread, no two are ordered by the caller's stamps or made under a common gate lock, and
//! each wants its lock in a mode that the next one's hold excludes. So an inversion within one thread is
//! silent, until a second thread takes either order.
//!
//! `graph` says cheaply whether an edge can be on any cycle, and only then does `search` look for one
//! that meets those conditions. An acquisition adds edges from the inner locks alone. The outer ones
//! lead to it through those, so the graph stays linear in a nest of any depth.
//!
//! Gives up: what [`Losses`] counts; cycles through a lock that died before they closed; the order of
//! two locks in a nest, once `INNER` consecutive locks between them have died; and deadlocks that need a
//! reader to queue behind a waiting writer.

mod budget;
mod graph;
mod search;
mod variants;

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use self::budget::Budget;
use self::graph::{Graph, Placement};
use self::search::Search;
use self::variants::{Occurrence, Variants};
use crate::{Attempt, Hold, LockId, Nesting, ThreadId};

/// The order in which a process's threads nest their locks.
///
/// `S` is the caller's stamp: where a thread stands among the waits that every schedule has.
#[derive(Debug)]
pub struct Order<S = ()> {
    graph: Graph<Variants<S>>,
    reported: Reported,
    search_budget: Budget,
    losses: Losses,
}

/// A possible deadlock. Each edge's `acquired` lock is the next one's `held` lock, and the last one's
/// is the first one's. The first edge is the acquisition that closed the cycle.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cycle {
    pub edges: Vec<Edge>,
}

/// A thread acquired one lock while it held another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Edge {
    pub thread: ThreadId,
    pub held: Hold,
    pub acquired: Hold,
}

/// What was given up to keep time and memory linear. Each may have hidden a cycle; none invents one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Losses {
    /// Edges left out, because making room for them in the order would have taken too long.
    pub edges: u64,
    /// Searches for a cycle that were cut short.
    pub searches: u64,
    /// Occurrences of an edge that were dropped although no others stood in for them.
    pub variants: u64,
}

impl Losses {
    pub fn total(&self) -> u64 {
        self.edges + self.searches + self.variants
    }
}

impl<S> Default for Order<S> {
    fn default() -> Self {
        Self {
            graph: Graph::default(),
            reported: Reported::default(),
            search_budget: Budget::default(),
            losses: Losses::default(),
        }
    }
}

impl<S: PartialEq> Order<S> {
    pub fn new() -> Self {
        Self::default()
    }

    /// Learns a nesting by `thread`, and returns a cycle that it closes, preferring a short one.
    /// An edge of a reported cycle never closes another, so no cycle is reported twice.
    ///
    /// `concurrent` says whether two threads could be at the given stamps at the same time. It must be
    /// symmetric, and ignore the order that locks themselves impose; always saying yes is allowed.
    pub fn record(
        &mut self,
        thread: ThreadId,
        nesting: Nesting,
        stamp: S,
        concurrent: impl Fn(&S, &S) -> bool,
    ) -> Option<Cycle> {
        let Nesting { held, acquired, attempt } = nesting;
        let occurrence = Arc::new(Occurrence { thread, stamp, held, acquired });
        let mut suspect = false;
        for hold in &occurrence.held.inner {
            match self.graph.insert(hold.lock, acquired.lock) {
                Some((variants, placement)) if attempt == Attempt::Blocking => {
                    let is_new = variants.insert(hold.lock, &occurrence, &mut self.losses.variants);
                    suspect |= is_new && placement == Placement::Level;
                }
                Some(_) => {}
                None => {
                    self.losses.edges += 1;
                    suspect |= attempt == Attempt::Blocking;
                }
            }
        }
        if !suspect {
            return None;
        }

        self.search_budget.earn();
        let search = Search {
            graph: &self.graph,
            reported: &self.reported,
            budget: &mut self.search_budget,
            concurrent: &concurrent,
            closing: &occurrence,
        };
        let cycle = search.run().inspect_err(|_| self.losses.searches += 1).ok()??;
        for edge in &cycle.edges {
            self.reported.insert(edge.held.lock, edge.acquired.lock);
        }
        Some(cycle)
    }

    /// Drops what is known about a lock that has died, in time proportional to its edges.
    pub fn forget(&mut self, lock: LockId) {
        self.graph.remove(lock);
        self.reported.0.remove(&lock);
    }

    /// How many locks are in the order: the live ones that were ever part of a nesting.
    pub fn locks(&self) -> usize {
        self.graph.len()
    }

    pub fn losses(&self) -> Losses {
        self.losses
    }
}

/// The edges of reported cycles, each filed under its younger lock, which is likely to die first.
#[derive(Debug, Default)]
struct Reported(FxHashMap<LockId, FxHashSet<(LockId, LockId)>>);

impl Reported {
    fn insert(&mut self, from: LockId, to: LockId) {
        self.0.entry(from.max(to)).or_default().insert((from, to));
    }

    fn contains(&self, from: LockId, to: LockId) -> bool {
        self.0.get(&from.max(to)).is_some_and(|edges| edges.contains(&(from, to)))
    }
}
