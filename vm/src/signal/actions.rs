//! What the guest has asked to happen for each signal.

use syscalls::Sysno;

use super::{FAREWELLS, FAULTS, bit, host};
use crate::host::call::{address, address_mut, call};

pub(super) const DEFAULT: u64 = libc::SIG_DFL as u64;
pub(super) const IGNORE: u64 = libc::SIG_IGN as u64;
pub(super) const SA_RESTORER: u64 = 0x0400_0000;
pub(super) const SIGNALS: std::ops::RangeInclusive<i32> = 1..=64;

/// As the kernel lays it out.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub(super) struct Action {
    pub handler: u64,
    pub flags: u64,
    pub restorer: u64,
    pub mask: u64,
}

impl Action {
    pub fn has(&self, flag: i32) -> bool {
        self.flags & u64::from(flag as u32) != 0
    }

    pub fn is_handler(&self) -> bool {
        self.handler > IGNORE
    }

    pub fn set_on_host(&self, signal: i32) {
        let _ = call(Sysno::rt_sigaction, [signal as u64, address(self), 0, 8]);
    }
}

#[derive(Clone)]
pub(crate) struct Actions([Action; 64]);

impl Actions {
    /// Takes over the dispositions that this process started with.
    pub fn inherit() -> Self {
        let mut actions = Self([Action::default(); 64]);
        for signal in SIGNALS {
            let _ = call(
                Sysno::rt_sigaction,
                [signal as u64, 0, address_mut(&mut actions.0[signal as usize - 1]), 8],
            );
            if FAREWELLS & bit(signal) != 0 {
                actions.install(signal);
            }
        }
        actions
    }

    pub(super) fn get(&self, signal: i32) -> Action {
        self.0[signal as usize - 1]
    }

    pub(super) fn set(&mut self, signal: i32, action: Action) {
        self.0[signal as usize - 1] = action;
        self.install(signal);
    }

    /// Gives the host the disposition that stands for the guest's.
    pub fn install(&self, signal: i32) {
        let action = self.get(signal);
        let caught = action.is_handler()
            || bit(signal) & if action.handler == DEFAULT { FAREWELLS } else { FAULTS } != 0;
        let flags = action.flags & (libc::SA_RESTART | libc::SA_NOCLDSTOP | libc::SA_NOCLDWAIT) as u64;
        if caught { host::catching(flags) } else { Action { flags, ..action } }.set_on_host(signal);
    }

    pub fn clear_handlers(&mut self) {
        for signal in SIGNALS {
            if self.get(signal).is_handler() {
                self.set(signal, Action::default());
            }
        }
    }

    /// `exec` keeps a signal ignored only if the host ignores it.
    pub fn prepare_for_exec(&self, preparing: bool) {
        for signal in
            SIGNALS.filter(|&signal| FAULTS & bit(signal) != 0 && self.get(signal).handler == IGNORE)
        {
            if preparing { self.get(signal).set_on_host(signal) } else { self.install(signal) }
        }
    }

    /// Whether a signal from outside could set a sleeping guest going again. The C library keeps two
    /// real-time signals for threads to send each other, and the rest of these answer a thread's own act.
    pub fn any_handler(&self) -> bool {
        let own = [32, 33, libc::SIGABRT, libc::SIGPIPE, libc::SIGSYS, libc::SIGXFSZ];
        let from_outside = |signal: &i32| FAULTS & bit(*signal) == 0 && !own.contains(signal);
        SIGNALS.filter(from_outside).any(|signal| self.get(signal).is_handler())
    }
}
