//! A bound on graph searches.
//!
//! Invariant: the steps spent are at most a constant, plus a constant for each operation. So total time
//! is linear, and yet a rare long search can finish on what the short ones saved.

#[derive(Debug)]
pub(super) struct Budget(usize);

#[derive(Debug)]
pub(super) struct Exhausted;

impl Default for Budget {
    /// Enough to check a cycle through a thousand threads, pair by pair.
    fn default() -> Self {
        Self::of(1 << 22)
    }
}

impl Budget {
    const PER_OPERATION: usize = 256;

    pub fn of(steps: usize) -> Self {
        Self(steps)
    }

    pub fn earn(&mut self) {
        self.0 += Self::PER_OPERATION;
    }

    pub fn spend(&mut self, steps: usize) -> Result<(), Exhausted> {
        self.0 = self.0.checked_sub(steps).ok_or(Exhausted)?;
        Ok(())
    }
}
