//! A directed graph of locks that stays sorted as edges arrive, and tolerates cycles.
//!
//! Invariant: every lock has a level, and no edge goes down. So a cycle lies within one level, and an
//! edge that climbs is on none. Harmless cycles stay in the graph, which is why levels may tie.
//!
//! An edge that would go down is repaired by lowering its source or raising its target, whichever moves
//! less. Levels are sparse, so a lock that is spliced into a long chain moves alone.
//! Gives up: a tie is only a suspicion, and may outlive the cycle that caused it.

use std::collections::BinaryHeap;

use rustc_hash::{FxHashMap, FxHashSet};

use super::budget::{Budget, Exhausted};
use crate::LockId;

/// Wide enough that levels never run out, however long locks come and go.
pub(super) type Level = i128;

/// The room left between levels where there is no constraint.
const GAP: Level = 1 << 48;

/// The steps allowed to the first try at a repair, and to the only try at breaking a tie.
const FIRST_TRY: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Placement {
    /// The edge is on no cycle.
    Climbing,
    /// The edge may be on a cycle.
    Level,
}

/// A graph with an `E` on each edge.
#[derive(Debug)]
pub(super) struct Graph<E> {
    nodes: FxHashMap<LockId, Node<E>>,
    /// No level is further from zero than this.
    extent: Level,
    budget: Budget,
}

#[derive(Debug)]
struct Node<E> {
    level: Level,
    sources: FxHashMap<LockId, E>,
    targets: FxHashSet<LockId>,
}

/// Which end of an edge a repair moves.
#[derive(Clone, Copy)]
enum Shift {
    LowerSource,
    RaiseTarget,
}

impl Shift {
    /// Converts between levels and heights, which are mirrored so that every repair is a lowering.
    fn mirror(self, level: Level) -> Level {
        match self {
            Shift::LowerSource => level,
            Shift::RaiseTarget => -level,
        }
    }
}

impl<E> Default for Graph<E> {
    fn default() -> Self {
        Self { nodes: FxHashMap::default(), extent: 0, budget: Budget::default() }
    }
}

impl<E: Default> Graph<E> {
    pub fn len(&self) -> usize {
        self.nodes.len()
    }

    pub fn level(&self, lock: LockId) -> Option<Level> {
        Some(self.nodes.get(&lock)?.level)
    }

    pub fn edge(&self, from: LockId, to: LockId) -> Option<&E> {
        self.nodes.get(&to)?.sources.get(&from)
    }

    /// The edges into `lock`, with their sources.
    pub fn edges_into(&self, lock: LockId) -> impl Iterator<Item = (LockId, &E)> {
        self.nodes.get(&lock).into_iter().flat_map(|node| &node.sources).map(|(&from, edge)| (from, edge))
    }

    /// Finds or adds an edge between two different locks. `None` if that would take too long.
    pub fn insert(&mut self, from: LockId, to: LockId) -> Option<(&mut E, Placement)> {
        if self.edge(from, to).is_none() {
            self.add_node(from, -1);
            self.add_node(to, 1);
            self.budget.earn();
            self.make_room(from, to).ok()?;
            self.nodes.get_mut(&from)?.targets.insert(to);
        }
        let climbs = self.level(from) < self.level(to);
        let edge = self.nodes.get_mut(&to)?.sources.entry(from).or_default();
        Some((edge, if climbs { Placement::Climbing } else { Placement::Level }))
    }

    pub fn remove(&mut self, lock: LockId) {
        let Some(node) = self.nodes.remove(&lock) else { return };
        for neighbour in node.sources.keys().chain(&node.targets) {
            let Some(Node { sources, targets, .. }) = self.nodes.get_mut(neighbour) else { continue };
            sources.remove(&lock);
            targets.remove(&lock);
            // Walking a table costs its capacity, but budgets count its entries.
            sources.shrink_to(sources.len() * 4);
            targets.shrink_to(targets.len() * 4);
        }
    }

    /// A new lock goes below (`side` -1) or above (1) all others, where its first edge needs no repair.
    fn add_node(&mut self, lock: LockId, side: Level) {
        self.nodes.entry(lock).or_insert_with(|| {
            self.extent += GAP;
            Node { level: side * self.extent, sources: FxHashMap::default(), targets: FxHashSet::default() }
        });
    }

    /// Moves locks until an edge from `from` to `to` would not go down.
    fn make_room(&mut self, from: LockId, to: LockId) -> Result<(), Exhausted> {
        let descent = self.nodes[&from].level - self.nodes[&to].level;
        if descent < 0 {
            return Ok(());
        }
        let mut steps = FIRST_TRY;
        loop {
            for (shift, start, limit) in [(Shift::LowerSource, from, to), (Shift::RaiseTarget, to, from)] {
                self.budget.spend(steps)?;
                if let Ok(heights) = self.plan(shift, start, limit, Budget::of(steps)) {
                    self.apply(shift, heights);
                    return Ok(());
                }
            }
            if descent == 0 {
                return Ok(());
            }
            steps *= 2;
        }
    }

    /// New heights that put `start` below `limit`, or level with it if they are on a cycle.
    fn plan(
        &self,
        shift: Shift,
        start: LockId,
        limit: LockId,
        mut budget: Budget,
    ) -> Result<Vec<(Level, LockId)>, Exhausted> {
        let height = |lock| shift.mirror(self.nodes[&lock].level);
        let ceiling = height(limit);
        // Whatever must stay at or below `start`, highest first.
        let mut frontier = BinaryHeap::from([(height(start), start)]);
        let mut found = FxHashSet::from_iter([start]);
        let mut moved: Vec<(Level, LockId)> = Vec::new();
        let floor = loop {
            let count = moved.len() as Level + 1;
            let Some(&(next, lock)) = frontier.peek() else {
                break ceiling - count * GAP;
            };
            if found.contains(&limit) && next <= ceiling {
                break ceiling;
            }
            // Asking for quadratic room makes crowded spots spread out, so that they stay cheap.
            if ceiling - next > count * count {
                break next;
            }
            frontier.pop();
            moved.push((next, lock));
            let node = &self.nodes[&lock];
            let mut visit = |&neighbour: &LockId| {
                if found.insert(neighbour) {
                    frontier.push((height(neighbour), neighbour));
                }
                budget.spend(1)
            };
            match shift {
                Shift::LowerSource => node.sources.keys().try_for_each(&mut visit)?,
                Shift::RaiseTarget => node.targets.iter().try_for_each(&mut visit)?,
            }
        };

        // Spread the locks between floor and ceiling. Ties stay ties, since they may be cycles, and
        // nothing rises, since its other edges were not looked at.
        let spacing = ((ceiling - floor) / (moved.len() as Level + 1)).min(GAP);
        let mut place = ceiling;
        for tied in moved.chunk_by_mut(|a, b| a.0 == b.0) {
            place -= spacing;
            for (height, _) in tied {
                *height = place.min(*height);
            }
        }
        Ok(moved)
    }

    fn apply(&mut self, shift: Shift, heights: Vec<(Level, LockId)>) {
        for (height, lock) in heights {
            self.extent = self.extent.max(height.abs());
            self.nodes.entry(lock).and_modify(|node| node.level = shift.mirror(height));
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn never_descends(graph: &Graph<()>) -> bool {
        let climbs = |node: &Node<()>| node.targets.iter().all(|to| node.level <= graph.nodes[to].level);
        graph.nodes.values().all(climbs)
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn no_edge_goes_down(edges in prop::collection::vec((0..40u64, 0..40u64), 0..120)) {
            let mut graph = Graph::<()>::default();
            for (from, to) in edges {
                if from == to {
                    graph.remove(LockId(from));
                } else {
                    prop_assert!(graph.insert(LockId(from), LockId(to)).is_some());
                }
                prop_assert!(never_descends(&graph));
            }
        }
    }

    #[test]
    fn splicing_at_one_spot_stays_within_budget() {
        const LENGTH: u64 = 20_000;
        let mut graph = Graph::<()>::default();
        let mut link = |from, to| graph.insert(LockId(from), LockId(to)).map(|(_, placement)| placement);
        for lock in 0..LENGTH {
            assert_eq!(link(lock, lock + 1), Some(Placement::Climbing));
        }
        let (mut before, mut after) = (LENGTH / 2, LENGTH / 2 + 1);
        for new in LENGTH + 1..2 * LENGTH {
            assert_eq!(link(before, new), Some(Placement::Climbing));
            assert_eq!(link(new, after), Some(Placement::Climbing));
            *(if new % 2 == 0 { &mut before } else { &mut after }) = new;
        }
        assert!(never_descends(&graph));
    }
}
