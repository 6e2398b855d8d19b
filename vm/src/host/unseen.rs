//! Runs another program for the tool, without the guest learning of it.
//!
//! Invariant: the guest gets no `SIGCHLD`, its `wait` finds no child, and none of its descriptors is inherited.
//! `exec` would make a child an ordinary one again, so a go-between that never calls it does the waiting.
//! Gives up: the program's CPU time is counted among that of the guest's children.

use std::fs::{self, File};
use std::io;
use std::os::fd::IntoRawFd;
use std::process::{Command, Output};

use syscalls::{Errno, Sysno};

use super::call::{address, address_mut, call};
use super::thread::vfork;
use crate::{Guest, GuestAddr};

impl Guest<'_> {
    /// Runs `command`, which must name its program by path, to its end. No guest code runs on this thread meanwhile.
    pub fn run_unseen(&self, command: &mut Command) -> io::Result<Output> {
        if fs::read_link("/proc/thread-self/ns/pid").ok()
            != fs::read_link("/proc/thread-self/ns/pid_for_children").ok()
        {
            return Err(io::Error::other("the next child would be the first of a new PID namespace"));
        }
        let mut output = Err(io::Error::from(io::ErrorKind::Interrupted));
        let mut work = || {
            leave_guest_behind();
            output = command.output();
        };
        let mask = set_signal_mask(u64::MAX);
        // With no signal among the flags, only a wait with `__WCLONE` sees this child.
        let child = vfork((libc::CLONE_VM | libc::CLONE_VFORK) as u64, [GuestAddr(0); 2], &mut work);
        let reaped = child.and_then(|child| call(Sysno::wait4, [child, 0, libc::__WCLONE as u32 as u64]));
        set_signal_mask(mask);
        reaped.map_err(|errno: Errno| io::Error::from_raw_os_error(errno.into_raw()))?;
        output
    }
}

/// Returns the old mask.
fn set_signal_mask(mask: u64) -> u64 {
    let mut old = 0u64;
    let _ = call(Sysno::rt_sigprocmask, [libc::SIG_SETMASK as u64, address(&mask), address_mut(&mut old), 8]);
    old
}

/// The go-between has its own copies of the handlers and descriptors, and Ctrl-C must end it.
fn leave_guest_behind() {
    let default_action = [0u64; 4];
    for signal in 1..=64 {
        let _ = call(Sysno::rt_sigaction, [signal, address(&default_action), 0, 8]);
    }
    set_signal_mask(0);
    let _ = call(Sysno::close_range, [0, u32::MAX.into()]);
    // The pipes to the program must not take the numbers of its standard streams.
    for _ in 0..3 {
        let _ = File::open("/dev/null").map(File::into_raw_fd);
    }
}
