//! Completes the rows of calls whose meaning depends on a command or on flags.
//!
//! Invariant: each function only looks at argument registers, and leaves the row as it is for a command
//! that it does not know.

use libc::*;

use super::accesses::Shape::Bytes;
use super::accesses::When;
use super::descriptors::Role;
use super::rows::{INT, LONG, TIME, counted, of};
use super::{Blocking, Syscall};
use crate::addr::PAGE;

/// The kernel's `struct termios`, which is shorter than the C library's.
const TERMIOS_SIZE: u32 = 36;
const THREAD_NAME_SIZE: u32 = 16;

/// The size encoded in a request is not used: too many drivers give a wrong one.
pub(super) fn ioctl(row: Syscall, args: &[u64; 6]) -> Syscall {
    match Ioctl::from(args[1] as u32) {
        FIONREAD | TIOCOUTQ | TIOCGPGRP | TIOCGSID | TIOCGPTN | TIOCMGET | TIOCGETD => row.writes(2, INT),
        FIONBIO | FIOASYNC | TIOCSPGRP | TIOCSPTLCK | TIOCMSET | TIOCSETD | TIOCPKT => row.reads(2, INT),
        TCGETS => row.writes(2, Bytes(TERMIOS_SIZE)),
        TCSETS | TCSETSW | TCSETSF => row.reads(2, Bytes(TERMIOS_SIZE)),
        TCGETS2 => row.writes(2, of::<termios2>()),
        TCSETS2 | TCSETSW2 | TCSETSF2 => row.reads(2, of::<termios2>()),
        TIOCGWINSZ => row.writes(2, of::<winsize>()),
        TIOCSWINSZ => row.reads(2, of::<winsize>()),
        SIOCGIFNAME | SIOCGIFINDEX | SIOCGIFFLAGS | SIOCGIFADDR | SIOCGIFNETMASK | SIOCGIFHWADDR
        | SIOCGIFMTU => row.updates(2, of::<ifreq>()),
        TIOCGPTPEER => row.opens(),
        _ => row,
    }
}

pub(super) fn fcntl(row: Syscall, args: &[u64; 6]) -> Syscall {
    let immediate = Syscall { blocking: Blocking::Never, ..row };
    match args[1] as i32 {
        F_DUPFD | F_DUPFD_CLOEXEC => immediate.role(Role::Duplicates),
        F_GETFD | F_SETFD | F_GETFL | F_SETFL => immediate.uses(0),
        F_GETLK | F_OFD_GETLK => immediate.uses(0).updates(2, of::<flock>()),
        F_SETLK | F_OFD_SETLK => immediate.uses(0).reads(2, of::<flock>()),
        F_SETLKW | F_OFD_SETLKW => row.uses(0).reads(2, of::<flock>()),
        _ => row.uses(0),
    }
}

pub(super) fn prctl(row: Syscall, args: &[u64; 6]) -> Syscall {
    match args[0] as i32 {
        PR_SET_NAME => row.string(1),
        PR_GET_NAME => row.writes(1, Bytes(THREAD_NAME_SIZE)),
        PR_GET_PDEATHSIG | PR_GET_CHILD_SUBREAPER | PR_GET_TSC => row.writes(1, INT),
        PR_GET_TID_ADDRESS => row.writes(1, LONG),
        _ => row,
    }
}

pub(super) fn arch_prctl(row: Syscall, args: &[u64; 6]) -> Syscall {
    const GET_FS: i32 = 0x1003;
    const GET_GS: i32 = 0x1004;
    const GET_XCOMP_SUPP: i32 = 0x1021;
    const GET_XCOMP_PERM: i32 = 0x1022;
    match args[0] as i32 {
        GET_FS | GET_GS | GET_XCOMP_SUPP | GET_XCOMP_PERM => row.writes(1, LONG),
        _ => row,
    }
}

/// Only the timeout: in other operations that argument is a number.
pub(super) fn futex(row: Syscall, args: &[u64; 6]) -> Syscall {
    match args[1] as i32 & FUTEX_CMD_MASK {
        FUTEX_WAIT | FUTEX_WAIT_BITSET | FUTEX_LOCK_PI | FUTEX_LOCK_PI2 | FUTEX_WAIT_REQUEUE_PI => {
            row.reads(3, TIME)
        }
        _ => row,
    }
}

pub(super) fn shmctl(row: Syscall, args: &[u64; 6]) -> Syscall {
    ipc_control::<shmid_ds>(row, args, 1)
}

pub(super) fn msgctl(row: Syscall, args: &[u64; 6]) -> Syscall {
    ipc_control::<msqid_ds>(row, args, 1)
}

pub(super) fn semctl(row: Syscall, args: &[u64; 6]) -> Syscall {
    ipc_control::<semid_ds>(row, args, 2)
}

/// The status structure follows the command.
fn ipc_control<Status>(row: Syscall, args: &[u64; 6], command: u8) -> Syscall {
    match args[usize::from(command)] as i32 {
        IPC_STAT => row.writes(command + 1, of::<Status>()),
        IPC_SET => row.reads(command + 1, of::<Status>()),
        _ => row,
    }
}

pub(super) fn msgsnd(row: Syscall, args: &[u64; 6]) -> Syscall {
    row.reads(1, Bytes((args[2] as u32).saturating_add(size_of::<c_long>() as u32)))
}

pub(super) fn mincore(row: Syscall, args: &[u64; 6]) -> Syscall {
    row.writes(2, Bytes(args[1].div_ceil(PAGE) as u32))
}

pub(super) fn clock_nanosleep(row: Syscall, args: &[u64; 6]) -> Syscall {
    if args[1] as i32 & TIMER_ABSTIME == 0 { row.writes_if(When::Interrupted, 3, TIME) } else { row }
}

pub(super) fn epoll_ctl(row: Syscall, args: &[u64; 6]) -> Syscall {
    if args[1] as i32 == EPOLL_CTL_DEL { row } else { row.reads(3, of::<epoll_event>()) }
}

pub(super) fn signalfd(row: Syscall, args: &[u64; 6]) -> Syscall {
    if args[0] as i32 == -1 { row.opens() } else { row.uses(0) }
}

pub(super) fn close_range(row: Syscall, args: &[u64; 6]) -> Syscall {
    if args[2] as u32 & CLOSE_RANGE_CLOEXEC == 0 { row.role(Role::ClosesRange) } else { row }
}

pub(super) fn seccomp(row: Syscall, args: &[u64; 6]) -> Syscall {
    if args[0] as u32 != SECCOMP_SET_MODE_FILTER {
        return row;
    }
    let row = row.reads(2, of::<sock_fprog>());
    if args[1] & SECCOMP_FILTER_FLAG_NEW_LISTENER == 0 { row } else { row.opens() }
}

/// With a flag, the result is a version instead of a descriptor.
pub(super) fn landlock_create_ruleset(row: Syscall, args: &[u64; 6]) -> Syscall {
    if args[2] as u32 == 0 { row.reads(0, counted(1)).opens() } else { row }
}
