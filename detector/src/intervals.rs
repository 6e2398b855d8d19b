//! A set of addresses, kept as disjoint ranges.

use std::collections::BTreeMap;
use std::ops::Range;

#[derive(Default)]
pub(crate) struct Intervals(BTreeMap<u64, u64>);

impl Intervals {
    pub fn contains(&self, address: u64) -> bool {
        self.0.range(..=address).next_back().is_some_and(|(_, &end)| address < end)
    }

    pub fn insert(&mut self, range: Range<u64>) {
        if !range.is_empty() {
            self.remove(range.clone());
            self.0.insert(range.start, range.end);
        }
    }

    pub fn remove(&mut self, range: Range<u64>) {
        while let Some((&start, &end)) =
            self.0.range(..range.end).next_back().filter(|(_, end)| **end > range.start)
        {
            self.0.remove(&start);
            if end > range.end {
                self.0.insert(range.end, end);
            }
            if start < range.start {
                self.0.insert(start, range.start);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn removing_the_middle_keeps_both_ends() {
        let mut set = Intervals::default();
        set.insert(10..20);
        set.insert(15..30);
        set.remove(12..25);
        let members: Vec<u64> = (0..40).filter(|&address| set.contains(address)).collect();
        assert_eq!(members, [10, 11, 25, 26, 27, 28, 29]);
    }
}
