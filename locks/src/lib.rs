//! Who holds which lock, and whether that has deadlocked or could.
//!
//! Invariant: plain data comes in and goes out. Nothing here knows machine code, pthreads or output.
//!
//! - [`Held`] is one thread's locks, and [`History`] is what they were earlier.
//! - [`Order`] finds the deadlocks that another schedule could run into, and [`Past`] rules some out.
//! - [`wait_cycles`] and [`explain_hang`] find those that have happened.
//!
//! ```
//! use unsnarl_locks::{Attempt, Held, Hold, LockId, Mode, Order, Site, ThreadId};
//!
//! let mutex = |id| Hold { lock: LockId(id), address: id * 64, mode: Mode::Exclusive, site: Site(0) };
//! let mut order = Order::new();
//! let mut nest = |thread, outer, inner| {
//!     let mut held = Held::new();
//!     assert!(held.acquire(mutex(outer), Attempt::Blocking, 1).is_none());
//!     let nesting = held.acquire(mutex(inner), Attempt::Blocking, 2)?;
//!     order.record(ThreadId(thread), nesting, (), |_, _| true)
//! };
//! assert!(nest(1, 10, 20).is_none());
//! assert_eq!(nest(2, 20, 10).unwrap().edges.len(), 2);
//! ```

#![forbid(unsafe_code)]

mod held;
mod history;
mod lockset;
mod order;
mod past;
mod wait_for;

pub use held::{Held, Nesting, Release};
pub use history::History;
pub use order::{Cycle, Edge, Losses, Order};
pub use past::{Past, Posts};
pub use wait_for::{Blocked, Hang, Wait, explain_hang, wait_cycles};

/// A thread. Two threads never share a number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ThreadId(pub u32);

/// One lifetime of one lock. A lock created where another died has a new, greater id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LockId(pub u64);

/// The caller's name for a call stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Site(pub u32);

/// How a lock is held or wanted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Mode {
    Exclusive,
    Shared,
}

impl Mode {
    /// Whether two threads cannot hold one lock in these modes at once.
    pub fn excludes(self, other: Mode) -> bool {
        self == Mode::Exclusive || other == Mode::Exclusive
    }

    /// Whether this mode excludes every mode that `other` does.
    fn at_least(self, other: Mode) -> bool {
        self == Mode::Exclusive || other == Mode::Shared
    }
}

/// Whether an acquisition would have waited for ever, had the lock been taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Attempt {
    Blocking,
    /// A try-lock, or a wait with a time-out.
    Try,
}

/// An acquisition of a lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hold {
    pub lock: LockId,
    /// Where the lock is, for reports.
    pub address: u64,
    pub mode: Mode,
    pub site: Site,
}
