//! One row for each system call, by subject. Numbers are positions of arguments, from 0.
//!
//! Invariant: a structure has the kernel's size, or that of its oldest version if it has grown.

use libc::c_int;
use syscalls::Sysno::{self, *};

use super::accesses::Shape::{self, *};
use super::accesses::When::{Interrupted, Positive, SucceededOrInterrupted};
use super::descriptors::Role;
use super::{Arg, Syscall, commands};

pub(super) const INT: Shape = of::<c_int>();
pub(super) const LONG: Shape = of::<u64>();
/// A `timespec` or a `timeval`.
pub(super) const TIME: Shape = of::<libc::timespec>();
const TWO_TIMES: Shape = array::<libc::timespec>(2);
/// The kernel's `sigset_t` and `sigaction` are much smaller than the C library's.
const SIGNALS: Shape = Bytes(8);
const SIGNAL_ACTION: Shape = Bytes(32);
const SENT_SIGNAL_INFO: Shape = Bytes(48);
const SCHEDULING_ATTRIBUTES: Shape = Bytes(48);
const CAPABILITIES: Shape = Bytes(12);
const MOUNT_REQUEST: Shape = Bytes(24);

pub(super) const fn of<T>() -> Shape {
    array::<T>(1)
}

const fn array<T>(count: u32) -> Shape {
    Bytes(count * size_of::<T>() as u32)
}

pub(super) const fn counted(count: Arg) -> Shape {
    counted_of::<u8>(count)
}

const fn counted_of<T>(count: Arg) -> Shape {
    Counted { count, unit: size_of::<T>() as u8 }
}

const fn returned(capacity: Arg) -> Shape {
    returned_of::<u8>(capacity)
}

const fn returned_of<T>(capacity: Arg) -> Shape {
    Returned { capacity, unit: size_of::<T>() as u8 }
}

/// Calls that are newer than [`Sysno`] give their number and name to [`Syscall::new`].
const fn call(number: Sysno) -> Syscall {
    Syscall::new(number.id() as u16, number.name())
}

/// What the members of a family share. The timeouts of `select` and `ppoll` count only as read: the
/// kernel writes back the time left, but not to one that was zero, which threads may well share.
impl Syscall {
    const fn polls(self) -> Self {
        self.may_block().reads(0, Polled(1)).writes_if(SucceededOrInterrupted, 0, Polled(1)).role(Role::Polls)
    }

    const fn selects(self) -> Self {
        let sets = self.writes(1, DescriptorSet).writes(2, DescriptorSet).writes(3, DescriptorSet);
        sets.may_block().reads(4, TIME).role(Role::Selects)
    }

    const fn waits_for_events(self) -> Self {
        self.may_block().writes(1, returned_of::<libc::epoll_event>(2)).role(Role::Receives(0, Positive))
    }
}

#[rustfmt::skip]
pub(super) static ROWS: &[Syscall] = &[
    // Reading and writing.
    call(read).may_block_on(0).writes(1, returned(2)).receives_from(0),
    call(pread64).may_block_on(0).writes(1, returned(2)).receives_from(0),
    call(readv).may_block_on(0).writes(1, Vectors(2)).receives_from(0),
    call(preadv).may_block_on(0).writes(1, Vectors(2)).receives_from(0),
    call(preadv2).may_block_on(0).writes(1, Vectors(2)).receives_from(0),
    call(write).may_block_on(0).reads(1, returned(2)).sends_to(0),
    call(pwrite64).may_block_on(0).reads(1, returned(2)).sends_to(0),
    call(writev).may_block_on(0).reads(1, Vectors(2)).sends_to(0),
    call(pwritev).may_block_on(0).reads(1, Vectors(2)).sends_to(0),
    call(pwritev2).may_block_on(0).reads(1, Vectors(2)).sends_to(0),
    call(sendfile).may_block().updates(2, LONG).receives_from(1).sends_to(0),
    call(splice).may_block().updates(1, LONG).updates(3, LONG).receives_from(0).sends_to(2),
    call(copy_file_range).updates(1, LONG).updates(3, LONG).receives_from(0).sends_to(2),
    call(tee).may_block().receives_from(0).sends_to(1),
    // The direction depends on the end of the pipe, and a read is the weaker claim.
    call(vmsplice).may_block().reads(1, Vectors(2)).receives_from(0).sends_to(0),
    call(getdents).writes(1, returned(2)).uses(0),
    call(getdents64).writes(1, returned(2)).uses(0),
    call(lseek).uses(0),
    call(ftruncate).uses(0),
    call(fallocate).uses(0),
    call(fadvise64).uses(0),
    call(readahead).uses(0),
    call(fsync).may_block().uses(0),
    call(fdatasync).may_block().uses(0),
    call(syncfs).may_block().uses(0),
    call(sync_file_range).may_block().uses(0),
    call(flock).may_block().uses(0),
    call(sync).may_block(),
    call(ioctl).may_block().uses(0).refined_by(commands::ioctl),
    call(fcntl).may_block().refined_by(commands::fcntl),
    call(cachestat).reads(1, Bytes(16)).writes(2, Bytes(40)).uses(0),

    // Making and closing descriptors. Opening a FIFO waits for its other end.
    call(open).may_block().string(0).opens(),
    call(creat).may_block().string(0).opens(),
    call(openat).may_block().string(1).opens(),
    call(openat2).may_block().string(1).reads(2, counted(3)).opens(),
    call(open_by_handle_at).may_block().opens(),
    // A socket may linger, and the other end sees the end of the stream.
    call(close).may_block().sends_to(0).role(Role::Closes(0)),
    call(close_range).may_block().refined_by(commands::close_range),
    call(dup).role(Role::Duplicates),
    call(dup2).role(Role::Duplicates),
    call(dup3).role(Role::Duplicates),
    call(pipe).writes(0, array::<c_int>(2)).role(Role::OpensPair(0)),
    call(pipe2).writes(0, array::<c_int>(2)).role(Role::OpensPair(0)),
    call(eventfd).opens(),
    call(eventfd2).opens(),
    call(userfaultfd).opens(),
    call(memfd_secret).opens(),
    call(pidfd_open).opens(),
    call(perf_event_open).opens(),
    call(memfd_create).string(0).opens(),
    call(pidfd_getfd).uses(0).opens(),
    call(signalfd).reads(1, SIGNALS).refined_by(commands::signalfd),
    call(signalfd4).reads(1, SIGNALS).refined_by(commands::signalfd),
    call(inotify_init).opens(),
    call(inotify_init1).opens(),
    call(fanotify_init).opens(),
    call(inotify_add_watch).string(1).sends_to(0),
    call(inotify_rm_watch).sends_to(0),
    call(fanotify_mark).string(4).sends_to(0),

    // Waiting for descriptors.
    call(poll).polls(),
    call(ppoll).polls().reads(2, TIME).reads(3, SIGNALS),
    call(select).selects(),
    call(pselect6).selects().reads(5, array::<u64>(2)),
    call(epoll_create).opens(),
    call(epoll_create1).opens(),
    call(epoll_ctl).sends_to(0).uses(2).refined_by(commands::epoll_ctl),
    call(epoll_wait).waits_for_events(),
    call(epoll_pwait).waits_for_events().reads(4, SIGNALS),
    call(epoll_pwait2).waits_for_events().reads(3, TIME).reads(4, SIGNALS),

    // Sockets.
    call(socket).opens(),
    call(socketpair).writes(3, array::<c_int>(2)).role(Role::OpensPair(3)),
    call(bind).reads(1, counted(2)).uses(0),
    call(listen).uses(0),
    call(connect).may_block().reads(1, counted(2)).sends_to(0),
    call(accept).may_block().writes(1, SizedBy(2)).receives_from(0).opens(),
    call(accept4).may_block().writes(1, SizedBy(2)).receives_from(0).opens(),
    call(shutdown).sends_to(0),
    call(sendto).may_block().reads(1, returned(2)).reads(4, counted(5)).sends_to(0),
    call(sendmsg).may_block().reads(1, Message).sends_to(0),
    call(sendmmsg).may_block().reads(1, Messages).sends_to(0),
    call(recvfrom).may_block().writes(1, returned(2)).writes(4, SizedBy(5)).receives_from(0),
    call(recvmsg).may_block().writes(1, Message).receives_from(0).role(Role::OpensRights(1)),
    call(recvmmsg).may_block().writes(1, Messages).updates(4, TIME)
        .receives_from(0).role(Role::OpensBatchRights(1)),
    call(getsockname).writes(1, SizedBy(2)).uses(0),
    call(getpeername).writes(1, SizedBy(2)).uses(0),
    call(setsockopt).reads(3, counted(4)).uses(0),
    call(getsockopt).writes(3, SizedBy(4)).uses(0),

    // Names and attributes of files.
    call(stat).string(0).writes(1, of::<libc::stat>()),
    call(lstat).string(0).writes(1, of::<libc::stat>()),
    call(fstat).writes(1, of::<libc::stat>()).uses(0),
    call(newfstatat).string(1).writes(2, of::<libc::stat>()),
    call(statx).string(1).writes(4, of::<libc::statx>()),
    call(statfs).string(0).writes(1, of::<libc::statfs>()),
    call(fstatfs).writes(1, of::<libc::statfs>()).uses(0),
    call(ustat).writes(1, Bytes(32)),
    call(access).string(0),
    call(truncate).string(0),
    call(chdir).string(0),
    call(chroot).string(0),
    call(mkdir).string(0),
    call(rmdir).string(0),
    call(unlink).string(0),
    call(mknod).string(0),
    call(chmod).string(0),
    call(chown).string(0),
    call(lchown).string(0),
    call(faccessat).string(1),
    call(faccessat2).string(1),
    call(mkdirat).string(1),
    call(unlinkat).string(1),
    call(mknodat).string(1),
    call(fchmodat).string(1),
    call(fchmodat2).string(1),
    call(fchownat).string(1),
    call(fchdir).uses(0),
    call(fchmod).uses(0),
    call(fchown).uses(0),
    call(rename).string(0).string(1),
    call(link).string(0).string(1),
    call(symlink).string(0).string(1),
    call(renameat).string(1).string(3),
    call(renameat2).string(1).string(3),
    call(linkat).string(1).string(3),
    call(symlinkat).string(0).string(2),
    call(readlink).string(0).writes(1, returned(2)),
    call(readlinkat).string(1).writes(2, returned(3)),
    call(getcwd).writes(0, returned(1)),
    call(umask),
    call(utime).string(0).reads(1, of::<libc::utimbuf>()),
    call(utimes).string(0).reads(1, TWO_TIMES),
    call(futimesat).string(1).reads(2, TWO_TIMES),
    call(utimensat).string(1).reads(2, TWO_TIMES),
    call(name_to_handle_at).string(1).updates(2, Bytes(8)).writes(3, INT),
    call(setxattr).string(0).string(1).reads(2, counted(3)),
    call(lsetxattr).string(0).string(1).reads(2, counted(3)),
    call(fsetxattr).string(1).reads(2, counted(3)).uses(0),
    Syscall::new(463, "setxattrat").string(1).string(3).reads(4, counted(5)),
    Syscall::new(464, "getxattrat").string(1).string(3).reads(4, counted(5)),
    call(getxattr).string(0).string(1).writes(2, returned(3)),
    call(lgetxattr).string(0).string(1).writes(2, returned(3)),
    call(fgetxattr).string(1).writes(2, returned(3)).uses(0),
    call(listxattr).string(0).writes(1, returned(2)),
    call(llistxattr).string(0).writes(1, returned(2)),
    call(flistxattr).writes(1, returned(2)).uses(0),
    Syscall::new(465, "listxattrat").string(1).writes(3, returned(4)),
    call(removexattr).string(0).string(1),
    call(lremovexattr).string(0).string(1),
    call(fremovexattr).string(1).uses(0),
    Syscall::new(466, "removexattrat").string(1).string(3),
    Syscall::new(468, "file_getattr").string(1).writes(2, counted(3)),
    Syscall::new(469, "file_setattr").string(1).reads(2, counted(3)),

    // Mounts.
    call(mount).may_block().string(0).string(1).string(2),
    call(umount2).may_block().string(0),
    call(swapon).may_block().string(0),
    call(swapoff).may_block().string(0),
    call(pivot_root).string(0).string(1),
    call(open_tree).string(1).opens(),
    call(fspick).string(1).opens(),
    Syscall::new(467, "open_tree_attr").string(1).reads(3, counted(4)).opens(),
    call(move_mount).string(1).string(3),
    call(mount_setattr).string(1).reads(3, counted(4)),
    call(fsopen).string(0).opens(),
    call(fsconfig).may_block().string(2).uses(0),
    call(fsmount).uses(0).opens(),
    call(statmount).reads(0, MOUNT_REQUEST),
    call(listmount).reads(0, MOUNT_REQUEST).writes(1, returned_of::<u64>(2)),
    call(quotactl).string(1),
    call(quotactl_fd).uses(0),
    call(sysfs),

    // Asynchronous I/O.
    call(io_setup).updates(1, LONG),
    call(io_destroy).may_block(),
    call(io_cancel).may_block(),
    call(io_submit).may_block().reads(2, returned_of::<u64>(1)),
    call(io_getevents).may_block().writes(3, Returned { capacity: 2, unit: 32 }).reads(4, TIME),
    call(io_pgetevents).may_block().writes(3, Returned { capacity: 2, unit: 32 }).reads(4, TIME),
    call(io_uring_setup).updates(1, Bytes(120)).opens(),
    // The first argument may be an index instead of a descriptor.
    call(io_uring_enter).may_block(),
    call(io_uring_register).may_block(),

    // Memory.
    call(brk),
    call(mmap),
    call(munmap),
    call(mremap),
    call(mprotect),
    call(madvise),
    call(remap_file_pages),
    Syscall::new(462, "mseal"),
    call(map_shadow_stack),
    call(pkey_mprotect),
    call(pkey_alloc),
    call(pkey_free),
    call(mlock),
    call(mlock2),
    call(munlock),
    call(mlockall),
    call(munlockall),
    call(membarrier),
    call(msync).may_block(),
    call(mincore).refined_by(commands::mincore),
    call(mbind),
    call(set_mempolicy),
    call(set_mempolicy_home_node),
    call(migrate_pages),
    call(get_mempolicy).writes(0, INT),
    call(move_pages).reads(2, counted_of::<u64>(1)).reads(3, counted_of::<c_int>(1))
        .writes(4, counted_of::<c_int>(1)),
    call(process_vm_readv).writes(1, Vectors(2)).reads(3, counted_of::<libc::iovec>(4)),
    call(process_vm_writev).reads(1, Vectors(2)).reads(3, counted_of::<libc::iovec>(4)),
    call(process_madvise).reads(1, counted_of::<libc::iovec>(2)),
    call(process_mrelease).uses(0),

    // Processes and threads.
    call(fork),
    call(exit),
    call(exit_group),
    // With `CLONE_VFORK` these wait for the child.
    call(vfork).may_block(),
    call(clone).may_block(),
    call(clone3).may_block().reads(0, counted(1)),
    call(execve).string(0),
    call(execveat).string(1),
    call(wait4).may_block().writes_if(Positive, 1, INT).writes_if(Positive, 3, of::<libc::rusage>()),
    // Only the fields up to `si_status` are filled in.
    call(waitid).may_block().writes(2, Bytes(28)).writes(4, of::<libc::rusage>()),
    call(getpid),
    call(getppid),
    call(gettid),
    call(getpgid),
    call(setpgid),
    call(getpgrp),
    call(getsid),
    call(setsid),
    call(unshare),
    call(personality),
    call(kcmp),
    call(ptrace),
    call(setns).uses(0),
    call(prctl).refined_by(commands::prctl),
    call(arch_prctl).refined_by(commands::arch_prctl),
    call(set_thread_area).updates(0, Bytes(16)),
    call(get_thread_area).updates(0, Bytes(16)),
    call(modify_ldt),
    call(set_tid_address),
    call(set_robust_list),
    call(rseq),
    call(get_robust_list).writes(1, LONG).writes(2, LONG),
    call(futex).may_block().refined_by(commands::futex),
    call(futex_wait).may_block().reads(4, TIME),
    call(futex_waitv).may_block().reads(0, Counted { count: 1, unit: 24 }).reads(3, TIME),
    call(futex_wake),
    call(futex_requeue).reads(0, Bytes(48)),

    // Limits and scheduling.
    call(getrlimit).writes(1, of::<libc::rlimit>()),
    call(setrlimit).reads(1, of::<libc::rlimit>()),
    call(prlimit64).reads(2, of::<libc::rlimit>()).writes(3, of::<libc::rlimit>()),
    call(getrusage).writes(1, of::<libc::rusage>()),
    call(times).writes(0, of::<libc::tms>()),
    call(getpriority),
    call(setpriority),
    call(ioprio_get),
    call(ioprio_set),
    call(sched_yield),
    call(sched_getscheduler),
    call(sched_get_priority_max),
    call(sched_get_priority_min),
    call(sched_setparam).reads(1, INT),
    call(sched_getparam).writes(1, INT),
    call(sched_setscheduler).reads(2, INT),
    call(sched_setattr).reads(1, SCHEDULING_ATTRIBUTES),
    call(sched_getattr).writes(1, SCHEDULING_ATTRIBUTES),
    call(sched_rr_get_interval).writes(1, TIME),
    call(sched_setaffinity).reads(2, counted(1)),
    call(sched_getaffinity).writes(2, returned(1)),
    call(getcpu).writes(0, INT).writes(1, INT),

    // Signals.
    call(rt_sigaction).reads(1, SIGNAL_ACTION).writes(2, SIGNAL_ACTION),
    call(rt_sigprocmask).reads(1, SIGNALS).writes(2, SIGNALS),
    call(rt_sigpending).writes(0, counted(1)),
    call(rt_sigsuspend).may_block().reads(0, SIGNALS),
    call(rt_sigtimedwait).may_block().reads(0, SIGNALS).writes(1, of::<libc::siginfo_t>()).reads(2, TIME),
    call(rt_sigqueueinfo).reads(2, SENT_SIGNAL_INFO),
    call(pidfd_send_signal).reads(2, SENT_SIGNAL_INFO),
    call(rt_tgsigqueueinfo).reads(3, SENT_SIGNAL_INFO),
    call(sigaltstack).reads(0, of::<libc::stack_t>()).writes(1, of::<libc::stack_t>()),
    call(rt_sigreturn),
    call(kill),
    call(tkill),
    call(tgkill),
    call(pause).may_block(),
    call(restart_syscall).may_block(),

    // Time.
    call(time).writes(0, LONG),
    call(gettimeofday).writes(0, TIME).writes(1, array::<c_int>(2)),
    call(settimeofday).reads(0, TIME).reads(1, array::<c_int>(2)),
    call(clock_gettime).writes(1, TIME),
    call(clock_getres).writes(1, TIME),
    call(clock_settime).reads(1, TIME),
    call(adjtimex).updates(0, of::<libc::timex>()),
    call(clock_adjtime).updates(1, of::<libc::timex>()),
    call(nanosleep).may_block().reads(0, TIME).writes_if(Interrupted, 1, TIME),
    call(clock_nanosleep).may_block().reads(2, TIME).refined_by(commands::clock_nanosleep),
    call(alarm),
    call(timer_getoverrun),
    call(timer_delete),
    call(getitimer).writes(1, TWO_TIMES),
    call(timer_gettime).writes(1, TWO_TIMES),
    call(setitimer).reads(1, TWO_TIMES).writes(2, TWO_TIMES),
    call(timer_create).reads(1, of::<libc::sigevent>()).writes(2, INT),
    call(timer_settime).reads(2, TWO_TIMES).writes(3, TWO_TIMES),
    call(timerfd_create).opens(),
    call(timerfd_settime).reads(2, TWO_TIMES).writes(3, TWO_TIMES).sends_to(0),
    call(timerfd_gettime).writes(1, TWO_TIMES).uses(0),

    // Message queues and System V IPC.
    call(mq_open).string(0).opens(),
    call(mq_unlink).string(0),
    call(mq_timedsend).may_block().reads(1, counted(2)).reads(4, TIME).sends_to(0),
    call(mq_timedreceive).may_block().writes(1, returned(2)).writes(3, INT).reads(4, TIME).receives_from(0),
    call(mq_notify).reads(1, of::<libc::sigevent>()).uses(0),
    call(mq_getsetattr).reads(1, of::<libc::mq_attr>()).writes(2, of::<libc::mq_attr>()).uses(0),
    call(shmget),
    call(shmat),
    call(shmdt),
    call(semget),
    call(msgget),
    call(shmctl).refined_by(commands::shmctl),
    call(semctl).refined_by(commands::semctl),
    call(msgctl).refined_by(commands::msgctl),
    call(semop).may_block().reads(1, counted_of::<libc::sembuf>(2)),
    call(semtimedop).may_block().reads(1, counted_of::<libc::sembuf>(2)).reads(3, TIME),
    call(msgsnd).may_block().refined_by(commands::msgsnd),
    call(msgrcv).may_block().writes(1, ReturnedAfterType),

    // Credentials and security.
    call(getuid),
    call(geteuid),
    call(getgid),
    call(getegid),
    call(setuid),
    call(setgid),
    call(setreuid),
    call(setregid),
    call(setresuid),
    call(setresgid),
    call(setfsuid),
    call(setfsgid),
    call(getresuid).writes(0, INT).writes(1, INT).writes(2, INT),
    call(getresgid).writes(0, INT).writes(1, INT).writes(2, INT),
    call(getgroups).writes(1, returned_of::<libc::gid_t>(0)),
    call(setgroups).reads(1, counted_of::<libc::gid_t>(0)),
    call(capget).reads(0, array::<c_int>(2)).writes(1, CAPABILITIES),
    call(capset).reads(0, array::<c_int>(2)).reads(1, CAPABILITIES),
    call(add_key).string(0).string(1).reads(2, counted(3)),
    call(request_key).may_block().string(0).string(1).string(2),
    call(keyctl).may_block(),
    call(seccomp).refined_by(commands::seccomp),
    call(landlock_create_ruleset).refined_by(commands::landlock_create_ruleset),
    call(landlock_add_rule).uses(0),
    call(landlock_restrict_self).uses(0),
    call(lsm_get_self_attr).writes(1, SizedBy(2)),
    call(lsm_set_self_attr).reads(1, counted(2)),
    call(lsm_list_modules).writes(0, SizedBy(1)),

    // The machine.
    call(uname).writes(0, of::<libc::utsname>()),
    call(sysinfo).writes(0, of::<libc::sysinfo>()),
    call(getrandom).writes(0, returned(1)),
    call(sethostname).reads(0, counted(1)),
    call(setdomainname).reads(0, counted(1)),
    call(syslog).may_block(),
    call(reboot).may_block(),
    call(bpf).may_block(),
    call(acct).string(0),
    call(init_module).may_block().reads(0, counted(1)).string(2),
    call(finit_module).may_block().string(1).uses(0),
    call(delete_module).may_block().string(0),
    call(kexec_load),
    call(kexec_file_load),
    call(vhangup),
    call(iopl),
    call(ioperm),
    Syscall::new(335, "uretprobe"),
    Syscall::new(336, "uprobe"),

    // Numbers that are reserved, or whose calls were removed.
    call(uselib),
    call(_sysctl),
    call(create_module),
    call(get_kernel_syms),
    call(query_module),
    call(nfsservctl),
    call(getpmsg),
    call(putpmsg),
    call(afs_syscall),
    call(tuxcall),
    call(security),
    call(lookup_dcookie),
    call(epoll_ctl_old),
    call(epoll_wait_old),
    call(vserver),
];
