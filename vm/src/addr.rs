//! Addresses in the guest. One is never a Rust reference: see [`crate::memory`].

use std::fmt;
use std::ops::{Add, Sub};

pub(crate) const PAGE: u64 = 4096;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct GuestAddr(pub u64);

impl GuestAddr {
    pub fn is_null(self) -> bool {
        self.0 == 0
    }

    pub(crate) fn page_up(self) -> Self {
        Self(self.0.wrapping_add(PAGE - 1) & !(PAGE - 1))
    }
}

/// Wraps, as the processor's address arithmetic does: the guest chooses both operands.
impl Add<u64> for GuestAddr {
    type Output = Self;
    fn add(self, bytes: u64) -> Self {
        Self(self.0.wrapping_add(bytes))
    }
}

impl Sub<u64> for GuestAddr {
    type Output = Self;
    fn sub(self, bytes: u64) -> Self {
        Self(self.0.wrapping_sub(bytes))
    }
}

impl fmt::Display for GuestAddr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x}", self.0)
    }
}
