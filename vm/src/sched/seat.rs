//! Where a thread sleeps while it has no permit.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use syscalls::{Errno, Sysno};

use super::Deadline;
use crate::host::call::{address, call, gettid, interruptible};

const PRIVATE: u64 = libc::FUTEX_PRIVATE_FLAG as u64;

/// In place of a summons: the thread is in the kernel, or on its way there, and has to be woken.
const ASLEEP: u32 = 3;

/// About as long as it takes to go to sleep and be woken from another core.
const LINGERING_PAUSES: u32 = 300;

/// Why a thread should be awake.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u32)]
pub(super) enum Summons {
    /// It is next in the queue, and is to take the permit if it finds that lent.
    StandBy = 1,
    Permit = 2,
}

#[derive(Default)]
pub(crate) struct Seat {
    /// A [`Summons`], [`ASLEEP`] or zero. Only the holder of the scheduler's lock sends one.
    summons: AtomicU32,
    kernel_id: AtomicU32,
    /// Under `parallel`, it is in a system call with a permit that may be taken.
    pub(super) lent: AtomicBool,
    /// The guest futex that it waits on, or zero.
    pub(super) futex: AtomicU64,
    /// It was woken only to notice that every thread is stuck.
    pub(super) nudged: AtomicBool,
}

impl Seat {
    /// Makes this the calling host thread's seat.
    pub fn occupy(&self) {
        self.assign(gettid());
    }

    pub fn assign(&self, kernel_id: u32) {
        self.kernel_id.store(kernel_id, Relaxed);
    }

    pub(super) fn kernel_id(&self) -> u32 {
        self.kernel_id.load(Relaxed)
    }

    pub(super) fn has(&self, summons: Summons) -> bool {
        self.summons.load(Acquire) == summons as u32
    }

    /// Returns whether the thread has yet to be woken.
    pub(super) fn summon(&self, summons: Summons) -> bool {
        self.summons.swap(summons as u32, Release) == ASLEEP
    }

    pub(super) fn take(&self, summons: Summons) -> bool {
        self.summons.compare_exchange(summons as u32, 0, Acquire, Relaxed).is_ok()
    }

    pub(super) fn wake(&self) {
        let _ = call(Sysno::futex, [address(&self.summons), libc::FUTEX_WAKE as u64 | PRIVATE, 1]);
    }

    /// Waits a little for the permit without going to sleep.
    pub(super) fn linger(&self) {
        (0..LINGERING_PAUSES).take_while(|_| !self.has(Summons::Permit)).for_each(|_| std::hint::spin_loop());
    }

    fn falls_asleep(&self) -> bool {
        matches!(self.summons.compare_exchange(0, ASLEEP, Acquire, Acquire), Ok(_) | Err(ASLEEP))
    }

    /// Sleeps until there is a summons.
    pub(super) fn sleep(&self) {
        while self.falls_asleep() {
            let _ = call(
                Sysno::futex,
                [address(&self.summons), libc::FUTEX_WAIT as u64 | PRIVATE, ASLEEP.into(), 0],
            );
        }
    }

    /// Sleeps until there is a summons, the deadline passes or a signal comes.
    pub(super) fn doze(&self, deadline: Option<Deadline>) -> Result<(), Errno> {
        let (operation, time) = match &deadline {
            None => (libc::FUTEX_WAIT, 0),
            Some(Deadline::After(time)) => (libc::FUTEX_WAIT, address(time)),
            Some(Deadline::At { time, realtime }) => (
                libc::FUTEX_WAIT_BITSET | if *realtime { libc::FUTEX_CLOCK_REALTIME } else { 0 },
                address(time),
            ),
        };
        while self.falls_asleep() {
            let args =
                [address(&self.summons), operation as u64 | PRIVATE, ASLEEP.into(), time, 0, u32::MAX.into()];
            match interruptible(Sysno::futex.id() as u64, &args) {
                Ok(_) | Err(Errno::EAGAIN) => {}
                Err(errno) => return Err(errno),
            }
        }
        Ok(())
    }
}
