//! The moment at which every process of a run ends.
//!
//! Each process has two POSIX timers. One sends a signal that the host never blocks, again and again from
//! the deadline on, only to bring a thread into the engine; the clock alone says that time is up. So it does
//! not matter if the guest takes that signal through `sigwait` or a `signalfd`. The other kills a process that
//! no signal can reach, such as a stopped one.
//!
//! Gives up: the timers do not outlast an `exec` of a program that runs natively.

use std::sync::Mutex;
use std::time::Duration;

use syscalls::{Errno, Sysno};

use super::{bit, children};
use crate::host::call::{address, address_mut, call};
use crate::thread::Thread;
use crate::tool::{Ending, Shortfall};
use crate::{GuestAddr, Tool, lock, memory};

/// The status of a process whose time ran out, as with `timeout`.
pub(crate) const TIMED_OUT: i32 = 124;

/// Of the fault signals, the one that programs are least likely to send each other.
const REMINDER: i32 = libc::SIGILL;
/// The value that tells our signal from that of a guest's timer.
const OURS: u64 = u64::from_le_bytes(*b"unsnarl\0");
/// The word of a `siginfo_t` that holds a timer's value.
const VALUE: usize = 3;

const REPEAT: Duration = Duration::from_millis(20);
/// How long a process may take to notice the deadline.
const GRACE: Duration = Duration::from_secs(10);
/// How long it may then take to report, which may mean reading much debug information.
const TO_REPORT: Duration = Duration::from_secs(60);

fn now() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is to a live local.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

pub(super) fn is_reminder(info: &[u64; 16]) -> bool {
    info[0] as i32 == REMINDER && info[1] as i32 == libc::SI_TIMER && info[VALUE] == OURS
}

#[derive(Clone, Copy)]
struct Timer(i32);

impl Timer {
    fn new(signal: i32) -> Result<Self, Errno> {
        let (mut event, mut id) = ([0u64; 8], 0i32);
        event[..2].copy_from_slice(&[OURS, signal as u64 | (libc::SIGEV_SIGNAL as u64) << 32]);
        call(Sysno::timer_create, [libc::CLOCK_MONOTONIC as u64, address(&event), address_mut(&mut id)])?;
        Ok(Self(id))
    }

    /// A `first` of zero stops it.
    fn set(self, first: Duration) -> Result<(), Errno> {
        let times = [REPEAT, first].map(|time| [time.as_secs(), time.subsec_nanos().into()]);
        call(Sysno::timer_settime, [self.0 as u64, libc::TIMER_ABSTIME as u64, address(&times), 0]).map(drop)
    }
}

pub(crate) struct TimeLimit {
    /// On the monotonic clock.
    deadline: Duration,
    /// The children that the outermost process had before the run, such as a shell's `>(tee log)`.
    strangers: Vec<u32>,
    /// The one that reminds, and the one that kills.
    timers: Mutex<Option<[Timer; 2]>>,
}

impl TimeLimit {
    pub fn starting_now(length: Duration) -> Self {
        let deadline = now().saturating_add(length).min(Duration::from_nanos(i64::MAX as u64));
        Self { deadline, strangers: children::of("self"), timers: Mutex::default() }
    }

    pub fn words(&self) -> Vec<u64> {
        [self.deadline.as_nanos() as u64]
            .into_iter()
            .chain(self.strangers.iter().map(|&id| id.into()))
            .collect()
    }

    pub fn from_words(words: &[u64]) -> Option<Self> {
        let (&deadline, strangers) = words.split_first()?;
        let strangers = strangers.iter().map(|&id| id as u32).collect();
        Some(Self { deadline: Duration::from_nanos(deadline), strangers, timers: Mutex::default() })
    }

    fn new_timers(&self) -> Result<[Timer; 2], Errno> {
        let timers @ [reminder, killer] = [Timer::new(REMINDER)?, Timer::new(libc::SIGKILL)?];
        reminder.set(self.deadline)?;
        killer.set(self.deadline.max(now()) + GRACE)?;
        Ok(timers)
    }

    /// In each new process, once its handlers are in place.
    pub fn start(&self) -> Result<(), Errno> {
        let mut timers = lock(&self.timers);
        *timers = None;
        *timers = Some(self.new_timers()?);
        Ok(())
    }

    pub fn owns_timer(&self, id: i32) -> bool {
        lock(&self.timers).iter().flatten().any(|timer| timer.0 == id)
    }

    /// The process is ending, and must not be disturbed while it reports.
    pub fn wind_down(&self) {
        if let Some([reminder, killer]) = *lock(&self.timers) {
            let _ = reminder.set(Duration::ZERO);
            let _ = killer.set(self.deadline.max(now()) + TO_REPORT);
        }
    }

    /// The children have the same deadline, and what they report belongs before our summary.
    pub fn outlast_children(&self) {
        children::see_off(&self.strangers, GRACE);
    }
}

impl<T: Tool> Thread<T> {
    #[inline]
    pub fn end_if_time_is_up(&mut self) {
        if self.vcpu.engine.time_limit.as_ref().is_some_and(|limit| now() >= limit.deadline) {
            self.end_process(Ending::TimedOut);
        }
    }

    /// A child inherits no timer. One that shares its parent's memory must leave the parent's on record.
    pub fn start_timers_of_child(&self) {
        let Some(limit) = &self.vcpu.engine.time_limit else { return };
        if if self.vcpu.borrowed { limit.new_timers().is_err() } else { limit.start().is_err() } {
            self.tool.shortfall(Shortfall::Refused("a timer for the time limit, so a child may outlive it"));
        }
    }

    /// What to give the kernel in place of the mask that a call such as `ppoll` sleeps under, if it differs.
    pub fn mask_for_sleep(&self, mask: u64) -> Option<u64> {
        self.vcpu.engine.time_limit.as_ref()?;
        Some(memory::read_u64(GuestAddr(mask)).ok()? & !bit(REMINDER))
    }

    pub fn is_own_timer(&self, id: i32) -> bool {
        self.vcpu.engine.time_limit.as_ref().is_some_and(|limit| limit.owns_timer(id))
    }

    /// The text of `/proc/self/timers`, without ours.
    pub fn guest_timers(&self) -> Option<String> {
        let all = std::fs::read_to_string("/proc/self/timers").ok()?;
        let mut is_ours = false;
        let lines = all.split_inclusive('\n').filter(|line| {
            if let Some(id) = line.strip_prefix("ID: ") {
                is_ours = id.trim().parse().is_ok_and(|id| self.is_own_timer(id));
            }
            !is_ours
        });
        Some(lines.collect())
    }
}
