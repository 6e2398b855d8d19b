//! The guest's mappings.
//!
//! Invariant: the regions are disjoint, and the guest can execute only what they say is executable.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::GuestAddr;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Attributes {
    pub protection: i32,
    pub shared: bool,
    pub file_backed: bool,
}

impl Attributes {
    pub(crate) const DATA: Self =
        Self { protection: libc::PROT_READ | libc::PROT_WRITE, shared: false, file_backed: false };

    pub fn is_executable(self) -> bool {
        self.protection & libc::PROT_EXEC != 0
    }

    /// Whether the contents can change with no system call on this mapping.
    pub fn is_mutable(self) -> bool {
        self.shared || self.protection & libc::PROT_WRITE != 0
    }
}

#[derive(Default)]
pub(crate) struct Regions {
    by_start: BTreeMap<GuestAddr, (GuestAddr, Attributes)>,
    total: u64,
    private_writable: u64,
}

impl Regions {
    pub fn at(&self, address: GuestAddr) -> Option<(Range<GuestAddr>, Attributes)> {
        let (&start, &(end, attributes)) = self.by_start.range(..=address).next_back()?;
        (address < end).then_some((start..end, attributes))
    }

    /// The bytes that count against `RLIMIT_AS`, and against `RLIMIT_DATA`.
    pub fn usage(&self) -> [u64; 2] {
        [self.total, self.private_writable]
    }

    /// The parts of regions that lie in `range`.
    pub fn within(&self, range: &Range<GuestAddr>) -> Vec<(Range<GuestAddr>, Attributes)> {
        let first = self.at(range.start).map_or(range.start, |(region, _)| region.start);
        let touching = self.by_start.range(first..range.end.max(first));
        touching.map(|(&start, &(end, how))| (start.max(range.start)..end.min(range.end), how)).collect()
    }

    /// The parts of `range` that no region holds.
    pub fn gaps(&self, range: &Range<GuestAddr>) -> Vec<Range<GuestAddr>> {
        let mut start = range.start;
        let parts = self.within(range).into_iter().map(|(part, _)| part);
        let before = |part: Range<GuestAddr>| std::mem::replace(&mut start, part.end)..part.start;
        parts.chain(std::iter::once(range.end..range.end)).map(before).filter(|gap| !gap.is_empty()).collect()
    }

    /// The accessible memory around `address`, as far as it goes on without a break.
    pub fn accessible_around(&self, address: GuestAddr) -> Range<GuestAddr> {
        let accessible = |at| self.at(at).filter(|(_, how)| how.protection != libc::PROT_NONE);
        let mut run = address..address;
        while let Some((region, _)) = accessible(run.end) {
            run.end = region.end;
        }
        while let Some((region, _)) = accessible(run.start - 1) {
            run.start = region.start;
        }
        run
    }

    /// Replaces whatever was in `range`. Returns whether any of that was executable.
    pub fn set(&mut self, range: Range<GuestAddr>, attributes: Option<Attributes>) -> bool {
        if range.is_empty() {
            return false;
        }
        let mut had_code = false;
        for (part, old) in self.within(&range) {
            had_code |= old.is_executable();
            let whole = self.at(part.start).map_or(part.clone(), |(whole, _)| whole);
            self.remove(whole.start);
            self.insert(whole.start..part.start, old);
            self.insert(part.end..whole.end, old);
        }
        if let Some(attributes) = attributes {
            let alike = |neighbour| self.at(neighbour).filter(|(_, how)| *how == attributes);
            let start = alike(range.start - 1).map_or(range.start, |(before, _)| before.start);
            let end = alike(range.end).map_or(range.end, |(after, _)| after.end);
            self.remove(start);
            if end != range.end {
                self.remove(range.end);
            }
            self.insert(start..end, attributes);
        }
        had_code
    }

    /// Returns whether any executable part changed.
    pub fn protect(&mut self, range: &Range<GuestAddr>, protection: i32) -> bool {
        let mut code_changed = false;
        for (part, old) in self.within(range) {
            if old.protection != protection {
                code_changed |= self.set(part, Some(Attributes { protection, ..old }));
            }
        }
        code_changed
    }

    fn insert(&mut self, range: Range<GuestAddr>, attributes: Attributes) {
        if !range.is_empty() {
            self.by_start.insert(range.start, (range.end, attributes));
            self.account(range.end.0 - range.start.0, attributes);
        }
    }

    fn remove(&mut self, start: GuestAddr) {
        if let Some((end, attributes)) = self.by_start.remove(&start) {
            self.account((end.0 - start.0).wrapping_neg(), attributes);
        }
    }

    fn account(&mut self, change: u64, attributes: Attributes) {
        self.total = self.total.wrapping_add(change);
        if attributes.is_mutable() && !attributes.shared {
            self.private_writable = self.private_writable.wrapping_add(change);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn span(start: u64, end: u64) -> Range<GuestAddr> {
        GuestAddr(start)..GuestAddr(end)
    }

    #[test]
    fn protecting_the_middle_splits_and_restoring_merges() {
        let mut regions = Regions::default();
        regions.set(span(10, 40), Some(Attributes::DATA));
        assert!(!regions.protect(&span(20, 30), libc::PROT_EXEC));
        assert_eq!(regions.at(GuestAddr(35)), Some((span(30, 40), Attributes::DATA)));
        assert_eq!(regions.usage(), [30, 20]);
        assert!(regions.protect(&span(0, 50), Attributes::DATA.protection));
        assert_eq!(regions.at(GuestAddr(35)), Some((span(10, 40), Attributes::DATA)));
        regions.set(span(0, 15), None);
        assert_eq!((regions.at(GuestAddr(12)), regions.usage()), (None, [25, 25]));
    }
}
