//! How long a thread keeps the permit while others want it.
//!
//! Time is counted in the guest's backward and indirect branches. A switch costs some microseconds, so
//! long slices are cheap; but they start short, or one worker would drain a queue before the rest began.

/// Branches between one look at the scheduler and the next.
pub(crate) const QUANTUM: i32 = 2048;

/// What a system call counts as. If it were free, a thread that reads a file and hands out the pieces would
/// finish before any worker began.
pub(crate) const SYSCALL_COST: i32 = QUANTUM;

/// Some tens of milliseconds. Threads that only compute lose their caches at each switch.
const LONGEST: u32 = 1024;
/// The most that a thread that has just woken waits for each one ahead of it.
const WHILE_URGENT: u32 = 16;

/// In quanta.
pub(crate) struct Slice {
    length: u32,
    used: u32,
}

impl Slice {
    pub fn after_start() -> Self {
        Self { length: 1, used: 0 }
    }

    pub fn after_wait() -> Self {
        Self { length: 4, used: 0 }
    }

    /// A thread that has woken others must not get less than they do.
    pub fn after_waking(&mut self) {
        self.length = self.length.max(Self::after_wait().length);
    }

    /// Counts one quantum. A slice that is used up makes the next half as long again: doubling would let
    /// a thread that is one turn ahead get twice the share.
    pub fn is_over(&mut self, urgent: bool) -> bool {
        self.used += 1;
        let over = self.used >= if urgent { self.length.min(WHILE_URGENT) } else { self.length };
        if over {
            *self = Self { length: LONGEST.min((self.length * 3).div_ceil(2)), used: 0 };
        }
        over
    }
}
