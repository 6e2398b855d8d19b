//! The search for a deadlock that a new occurrence closes.
//!
//! It runs backwards: who could be waiting for a lock that the closing thread holds, who for one of
//! theirs, and so on, until one of them holds the lock that the closing thread wants.
//!
//! Invariant: the occurrences on the path could all be waiting at once. Only locks on the level of the
//! wanted lock are followed, and every step is paid for from the budget.

use rustc_hash::FxHashSet;

use super::budget::{Budget, Exhausted};
use super::graph::Graph;
use super::variants::{Occurrence, Variants};
use super::{Cycle, Edge, Reported};
use crate::Hold;

pub(super) struct Search<'a, S> {
    pub graph: &'a Graph<Variants<S>>,
    pub reported: &'a Reported,
    pub budget: &'a mut Budget,
    pub concurrent: &'a dyn Fn(&S, &S) -> bool,
    pub closing: &'a Occurrence<S>,
}

/// A thread that would wait because of a hold of the one before it on the path.
struct Link<'a, S> {
    waiter: &'a Occurrence<S>,
    blocked_by: Hold,
}

impl<'a, S> Search<'a, S> {
    pub fn run(mut self) -> Result<Option<Cycle>, Exhausted> {
        if let Some(cycle) = self.inversion() {
            return Ok(Some(cycle));
        }
        // Short cycles make the clearest reports. Deepening any further would cost exponential time
        // before reaching a long cycle that a plain dive finds at once.
        for most_threads in [2, 3, usize::MAX] {
            let mut cut_off = false;
            let cycle = self.dive(most_threads, &mut cut_off)?;
            if cycle.is_some() || !cut_off {
                return Ok(cycle);
            }
        }
        Ok(None)
    }

    /// The commonest cycle, two inner locks taken in both orders, is looked up free of charge.
    fn inversion(&self) -> Option<Cycle> {
        let wanted = self.closing.acquired.lock;
        let holds = self.closing.held.inner.iter().rev();
        holds.filter(|hold| !self.reported.contains(hold.lock, wanted)).find_map(|&hold| {
            let waiters = self.graph.edge(wanted, hold.lock)?.iter();
            waiters
                .filter(|waiter| {
                    waiter.acquired.mode.excludes(hold.mode) && self.can_meet(waiter, self.closing)
                })
                // Comparing two deep nests is too dear to be free.
                .filter(|waiter| waiter.held.outer.is_empty() || self.closing.held.outer.is_empty())
                .filter(|waiter| !waiter.held.excludes(&self.closing.held))
                .find_map(|waiter| self.close(&[Link { waiter, blocked_by: hold }]))
        })
    }

    /// A depth-first search. Sets `cut_off` if a longer cycle might exist.
    fn dive(&mut self, most_threads: usize, cut_off: &mut bool) -> Result<Option<Cycle>, Exhausted> {
        let mut path = Vec::new();
        // For the closing occurrence and each link of the path, the next links that are left to try.
        let mut untried = vec![self.next_links(&path)?];
        while let Some(links) = untried.last_mut() {
            let Some(link) = links.pop() else {
                untried.pop();
                path.pop();
                continue;
            };
            path.push(link);
            if let Some(cycle) = self.close(&path) {
                return Ok(Some(cycle));
            }
            if path.len() + 1 < most_threads {
                untried.push(self.next_links(&path)?);
            } else {
                *cut_off = true;
                path.pop();
            }
        }
        Ok(None)
    }

    /// Every way to make the path one thread longer.
    fn next_links(&mut self, path: &[Link<'a, S>]) -> Result<Vec<Link<'a, S>>, Exhausted> {
        let graph = self.graph;
        let wanted = self.closing.acquired.lock;
        let level = graph.level(wanted);
        let last = path.last().map_or(self.closing, |link| link.waiter);
        let mut links = Vec::new();
        let mut seen = FxHashSet::default();
        for &hold in last.held.iter() {
            self.budget.spend(1)?;
            if graph.level(hold.lock) != level
                || hold.lock == wanted
                || path.is_empty() && self.reported.contains(hold.lock, wanted)
                || path.iter().any(|link| link.blocked_by.lock == hold.lock)
            {
                continue;
            }
            for (from, variants) in graph.edges_into(hold.lock) {
                self.budget.spend(1)?;
                if graph.level(from) != level {
                    continue;
                }
                for waiter in variants.iter() {
                    if waiter.acquired.mode.excludes(hold.mode)
                        && self.fits(waiter, path)?
                        && seen.insert(std::ptr::from_ref(waiter))
                    {
                        links.push(Link { waiter, blocked_by: hold });
                    }
                }
            }
        }
        Ok(links)
    }

    /// Whether `waiter` could be waiting while the closing thread and all those on the path are.
    fn fits(&mut self, waiter: &Occurrence<S>, path: &[Link<'a, S>]) -> Result<bool, Exhausted> {
        for other in path.iter().rev().map(|link| link.waiter).chain([self.closing]) {
            self.budget.spend(1)?;
            if !self.can_meet(waiter, other) {
                return Ok(false);
            }
            self.budget.spend(waiter.held.len().min(other.held.len()))?;
            if waiter.held.excludes(&other.held) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn can_meet(&self, one: &Occurrence<S>, other: &Occurrence<S>) -> bool {
        one.thread != other.thread && (self.concurrent)(&one.stamp, &other.stamp)
    }

    /// The cycle, if the last thread on the path blocks the closing one.
    fn close(&self, path: &[Link<'a, S>]) -> Option<Cycle> {
        let Occurrence { thread, acquired, .. } = *self.closing;
        let mut held = *path.last()?.waiter.held.get(acquired.lock)?;
        if !held.mode.excludes(acquired.mode) {
            return None;
        }
        let mut edges = vec![Edge { thread, held: path[0].blocked_by, acquired }];
        for Link { waiter, blocked_by } in path.iter().rev() {
            edges.push(Edge { thread: waiter.thread, held, acquired: waiter.acquired });
            held = *blocked_by;
        }
        Some(Cycle { edges })
    }
}
