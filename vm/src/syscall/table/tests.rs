//! Rows against real calls, and the interpreters against nonsense.

use std::fs::File;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixDatagram;

use syscalls::Sysno;

use super::AccessKind::{Read, Write};
use super::DescriptorEffect::*;
use super::*;
use crate::addr::GuestAddr;

struct Outcome {
    result: i64,
    accesses: Vec<(AccessKind, u64, u64)>,
    effects: Vec<DescriptorEffect>,
}

fn padded(args: &[u64]) -> [u64; 6] {
    std::array::from_fn(|position| args.get(position).copied().unwrap_or(0))
}

fn row(call: Sysno) -> &'static Syscall {
    describe(call.id() as u64).unwrap()
}

/// Interprets a call as if it had returned `result`, in this process's memory.
fn interpret(call: Sysno, args: &[u64], result: i64) -> Outcome {
    let file = File::open("/proc/self/mem").unwrap();
    let memory = |address: GuestAddr, bytes: &mut [u8]| file.read_exact_at(bytes, address.0).is_ok();
    let (mut accesses, mut effects) = (Vec::new(), Vec::new());
    row(call)
        .accesses(&padded(args), result, &memory, |kind, start, size| accesses.push((kind, start.0, size)));
    row(call).descriptor_effects(&padded(args), result, &memory, |effect| effects.push(effect));
    Outcome { result, accesses, effects }
}

fn run(call: Sysno, args: &[u64]) -> Outcome {
    let [a, b, c, d, e, f] = padded(args);
    // SAFETY: the tests pass only their own descriptors, and buffers of the size that the call needs.
    let result = match unsafe { libc::syscall(call.id().into(), a, b, c, d, e, f) } {
        -1 => -i64::from(std::io::Error::last_os_error().raw_os_error().unwrap()),
        result => result,
    };
    interpret(call, args, result)
}

fn at<T>(value: &mut T) -> u64 {
    std::ptr::from_mut(value) as u64
}

fn fd(file: &impl AsRawFd) -> u64 {
    file.as_raw_fd() as u64
}

#[test]
fn every_call_has_a_row() {
    assert!((0..600).all(|number| describe(number).is_some() == matches!(number, 0..=336 | 424..=469)));
    assert!(describe(u64::MAX).is_none());
    assert_eq!(describe(libc::SYS_openat as u64).unwrap().name(), "openat");
}

#[test]
fn fixed_sizes_cover_what_the_kernel_writes() {
    const OUT: u64 = u64::MAX;
    let root = c"/".as_ptr() as u64;
    for (call, args) in [
        (Sysno::stat, &[root, OUT][..]),
        (Sysno::statx, &[0, root, 0, 0, OUT]),
        (Sysno::statfs, &[root, OUT]),
        (Sysno::uname, &[OUT]),
        (Sysno::sysinfo, &[OUT]),
        (Sysno::times, &[OUT]),
        (Sysno::getrusage, &[0, OUT]),
        (Sysno::prlimit64, &[0, 0, 0, OUT]),
        (Sysno::getcwd, &[OUT, 4096]),
        (Sysno::getitimer, &[0, OUT]),
        (Sysno::rt_sigaction, &[10, 0, OUT, 8]),
        (Sysno::rt_sigprocmask, &[0, 0, OUT, 8]),
        (Sysno::sigaltstack, &[0, OUT]),
        (Sysno::sched_getaffinity, &[0, 1024, OUT]),
        (Sysno::prctl, &[libc::PR_GET_NAME as u64, OUT]),
    ] {
        // With two fillings, a byte that is written differs from at least one.
        let sizes = [0x55, 0xaa].map(|filling| {
            let mut buffer = [filling; 4096];
            let args: Vec<_> =
                args.iter().map(|&arg| if arg == OUT { at(&mut buffer) } else { arg }).collect();
            let claimed = run(call, &args).accesses.iter().find(|access| access.0 == Write).unwrap().2;
            (claimed, buffer.iter().rposition(|&byte: &u8| byte != filling).unwrap() as u64 + 1)
        });
        assert_eq!(sizes[0].0, sizes[0].1.max(sizes[1].1), "{call}");
    }
}

#[test]
fn a_failed_call_reads_its_path_and_writes_nothing() {
    let path = c"/no/such".as_ptr() as u64;
    assert_eq!(run(Sysno::stat, &[path, at(&mut [0u8; 144])]).accesses, [(Read, path, 9)]);
    let failed = interpret(Sysno::read, &[3, 0x1000, 8], -i64::from(libc::EAGAIN));
    assert!(failed.accesses.is_empty() && failed.effects.is_empty());
}

#[test]
fn transfers_stop_at_the_result_and_at_the_capacity() {
    assert_eq!(interpret(Sysno::write, &[3, 0x1000, 80], 5).accesses, [(Read, 0x1000, 5)]);
    assert_eq!(interpret(Sysno::recvfrom, &[3, 0x1000, 4], 90).accesses, [(Write, 0x1000, 4)]);
    assert_eq!(interpret(Sysno::write, &[3, 0x1000, 1 << 30], 1 << 30).accesses, []);
    let mut vectors = [0x1000u64, 4, 0x2000, 4, 0x3000, 4];
    let array = at(&mut vectors);
    let expected = [(Write, 0x1000, 4), (Write, 0x2000, 1), (Read, array, 48)];
    assert_eq!(interpret(Sysno::readv, &[3, array, 3], 5).accesses, expected);
}

#[test]
fn a_message_brings_data_and_descriptors() {
    let (sender, receiver) = UnixDatagram::pair().unwrap();
    let (mut data, mut control) = ([7u8; 16], [20, 1 << 32 | 1, fd(&sender)]);
    let mut vector = [at(&mut data), 3];
    let mut header = [0, 0, at(&mut vector), 1, at(&mut control), 24, 0, 0];
    let sent = run(Sysno::sendmmsg, &[fd(&sender), at(&mut header), 1]);
    assert_eq!(sent.effects, [Sends(sender.as_raw_fd())]);
    assert!(sent.accesses.contains(&(Read, at(&mut data), 3)));
    assert!(sent.accesses.contains(&(Write, at(&mut header[7]), 4)));

    let received = run(Sysno::recvmsg, &[fd(&receiver), at(&mut header)]);
    assert_eq!(received.result, 3);
    // SAFETY: the descriptor has just arrived, and nothing else owns it.
    let arrived = unsafe { OwnedFd::from_raw_fd(control[2] as i32) };
    assert_eq!(received.effects, [Receives(receiver.as_raw_fd()), Opens(arrived.as_raw_fd())]);
    assert!(received.accesses.contains(&(Write, at(&mut data), 3)));
    assert!(received.accesses.contains(&(Write, at(&mut control), 24)));
}

#[test]
fn only_input_counts_as_ready() {
    let (sender, receiver) = UnixDatagram::pair().unwrap();
    sender.send(b"x").unwrap();
    let events = libc::POLLIN | libc::POLLOUT;
    let mut entries = [&sender, &receiver].map(|it| libc::pollfd { fd: it.as_raw_fd(), events, revents: 0 });
    let array = at(&mut entries);
    let polled = run(Sysno::poll, &[array, 2]);
    assert_eq!(polled.effects, [Ready(receiver.as_raw_fd())]);
    let expected = [(Read, array, 6), (Read, array + 8, 6), (Write, array + 6, 2), (Write, array + 14, 2)];
    assert_eq!(polled.accesses, expected);

    let mut set = [1u64 << 3, 1 << 1 | 1 << 9];
    let selected = interpret(Sysno::select, &[70, at(&mut set)], 2);
    assert_eq!(selected.effects, [Ready(3), Ready(65)]);
    assert_eq!(selected.accesses, [(Write, at(&mut set), 16)]);
}

#[test]
fn descriptors_are_followed_through_their_life() {
    let effects = |call, args: &[u64], result| interpret(call, args, result).effects;
    assert_eq!(effects(Sysno::pipe2, &[at(&mut [3, 4])], 0), [OpensPair(3, 4)]);
    assert_eq!(effects(Sysno::accept, &[3], 5), [Receives(3), Opens(5)]);
    assert_eq!(effects(Sysno::fcntl, &[3, libc::F_DUPFD as u64], 9), [Duplicates { from: 3, to: 9 }]);
    assert_eq!(effects(Sysno::dup2, &[3, 3], 3), [Uses(3)]);
    assert_eq!(effects(Sysno::close, &[3], -i64::from(libc::EINTR)), [Closes(3)]);
    assert_eq!(effects(Sysno::close_range, &[3, u64::MAX], 0), [ClosesRange { first: 3, last: i32::MAX }]);
    assert_eq!(effects(Sysno::close_range, &[3, 9, libc::CLOSE_RANGE_CLOEXEC.into()], 0), []);
    assert_eq!(effects(Sysno::epoll_wait, &[3], 0), []);
    let mut targets = Vec::new();
    row(Sysno::splice).sends(&padded(&[3, 0, 4]), |descriptor| targets.push(descriptor));
    assert_eq!(targets, [4]);
}

#[test]
fn blocking_may_depend_on_the_arguments() {
    let blocking = |call, command: i32| row(call).blocking(&padded(&[3, command as u64]));
    assert_eq!(blocking(Sysno::read, 0), Blocking::OnDescriptor(0));
    assert_eq!(blocking(Sysno::fcntl, libc::F_GETFL), Blocking::Never);
    assert_eq!(blocking(Sysno::fcntl, libc::F_SETLKW), Blocking::Always);
}

#[test]
fn wild_arguments_do_no_harm() {
    const VALUES: [u64; 9] = [0, 1, 2, 16, 0x1000, 1 << 31, (1 << 47) - 1, i64::MAX as u64, u64::MAX];
    let state = std::cell::Cell::new(1u64);
    let next = || {
        state.set(state.get().wrapping_mul(6364136223846793005).wrapping_add(1));
        state.get() as usize >> 33
    };
    let wild = || VALUES[next() % VALUES.len()];
    let memory = |_, bytes: &mut [u8]| {
        bytes.chunks_mut(8).for_each(|word| word.copy_from_slice(&wild().to_le_bytes()[..word.len()]));
        next() % 16 != 0
    };
    for row in rows::ROWS {
        for _ in 0..500 {
            let (args, result) = (std::array::from_fn(|_| wild()), wild() as i64);
            row.accesses(&args, result, &memory, |_, start, length| {
                assert!(!start.is_null() && length > 0 && start.0 + length <= 1 << 47, "{}", row.name());
            });
            row.descriptor_effects(&args, result, &memory, |_| {});
        }
    }
}
