//! Signals. The kernel queues and routes them; we only carry one at a time to a point where the
//! guest's state is whole, and build the frame there.
//!
//! Invariant: the host's mask is the guest's, without the fault signals, or everything else while a
//! signal waits in the mailbox.

mod actions;
mod calls;
mod children;
mod deliver;
mod frame;
pub(crate) mod host;
mod time_limit;

pub(crate) use actions::Actions;
pub(crate) use deliver::Raised;
pub(crate) use frame::AlternateStack;
pub(crate) use time_limit::{TIMED_OUT, TimeLimit};

pub(crate) const fn bit(signal: i32) -> u64 {
    1 << (signal - 1)
}

/// The engine needs these itself, so the host never blocks or ignores them.
const FAULTS: u64 =
    bit(libc::SIGSEGV) | bit(libc::SIGBUS) | bit(libc::SIGILL) | bit(libc::SIGFPE) | bit(libc::SIGTRAP);

/// With these a user, a supervisor or a watchdog asks for the end. They are no crash, whoever sends them.
const DISMISSALS: u64 = bit(libc::SIGINT) | bit(libc::SIGTERM) | bit(libc::SIGQUIT) | bit(libc::SIGALRM);

/// These are caught even when their action is the default, so that the tool can finish first.
const FAREWELLS: u64 = FAULTS | bit(libc::SIGABRT) | DISMISSALS;

const UNBLOCKABLE: u64 = bit(libc::SIGKILL) | bit(libc::SIGSTOP);
