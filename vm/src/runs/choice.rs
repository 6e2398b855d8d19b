//! Which instructions are checked in runs.
//!
//! Invariant: a slot belongs to one site for good, since another thread may still be in old code.
//! Gives up: an instruction whose runs were too short for a while is not tried again.

use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI32, AtomicU64};

use rustc_hash::FxHashMap;

use crate::lock;
use crate::sites::SiteId;

pub(crate) const SLOTS: usize = 1024;
/// A run of this many accesses costs about as much as checking each.
const BREAK_EVEN: i32 = 16;
/// In accesses: what a site may lose at first, and the most that it can save up.
const FIRST_CREDIT: i32 = 1 << 10;
const MOST_CREDIT: i32 = 1 << 15;

/// A place in each thread's [`crate::cpu::run_ends`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Slot(pub u32);

#[derive(Default)]
struct Account {
    /// The stride, above the site.
    owner: AtomicU64,
    /// Negative once the site has been given up.
    credit: AtomicI32,
}

pub(crate) struct Choices {
    slots: Mutex<FxHashMap<SiteId, Slot>>,
    accounts: Box<[Account]>,
}

impl Default for Choices {
    fn default() -> Self {
        Self { slots: Mutex::default(), accounts: (0..SLOTS).map(|_| Account::default()).collect() }
    }
}

impl Choices {
    /// Returns whether the site's code has to be made again.
    pub fn promote(&self, site: SiteId, stride: i32) -> bool {
        let mut slots = lock(&self.slots);
        let Some(account) = self.accounts.get(slots.len()).filter(|_| !slots.contains_key(&site)) else {
            return false;
        };
        account.owner.store(u64::from(stride as u32) << 32 | u64::from(site.0), Relaxed);
        account.credit.store(FIRST_CREDIT, Relaxed);
        let slot = Slot(slots.len() as u32);
        slots.insert(site, slot).is_none()
    }

    /// The slot and the stride of a site that is checked in runs.
    pub fn of(&self, site: SiteId) -> Option<(Slot, i32)> {
        let slot = *lock(&self.slots).get(&site)?;
        (self.accounts[slot.0 as usize].credit.load(Relaxed) >= 0).then(|| (slot, self.get(slot).1))
    }

    #[inline]
    pub fn get(&self, slot: Slot) -> (SiteId, i32) {
        let owner = self.accounts[slot.0 as usize].owner.load(Relaxed);
        (SiteId(owner as u32), (owner >> 32) as i32)
    }

    /// Counts a run. Returns whether the site has just been given up, and its code has to be made again.
    #[inline]
    pub fn judge(&self, slot: Slot, accesses: u64) -> bool {
        let credit = &self.accounts[slot.0 as usize].credit;
        let old = credit.load(Relaxed);
        let new = (old + accesses.min(MOST_CREDIT as u64) as i32 - BREAK_EVEN).min(MOST_CREDIT);
        if old >= 0 && new != old {
            credit.store(new, Relaxed);
        }
        old >= 0 && new < 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_site_with_short_runs_is_given_up_once_and_for_all() {
        let (choices, site) = (Choices::default(), SiteId(7));
        assert!(choices.promote(site, -8));
        assert_eq!(choices.of(site), Some((Slot(0), -8)));
        assert!(!(0..10_000).any(|_| choices.judge(Slot(0), 100)));
        assert_eq!((0..10_000).filter(|_| choices.judge(Slot(0), 2)).count(), 1);
        assert!(choices.of(site).is_none() && !choices.promote(site, 8));
    }
}
