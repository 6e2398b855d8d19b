//! Turns a row and a finished call into the ranges of memory that the kernel touched.
//!
//! Invariant: a range that is visited is not empty, does not start at null, and lies inside user space.
//! Gives up: the kernel overwrites the capacity of a socket address with its full size, so an address
//! that was cut short counts as written whole.

use std::mem::offset_of;

use libc::{iovec, mmsghdr, msghdr, pollfd};

use super::layout::{self, Reader};
use super::{Arg, Syscall};
use crate::{AccessKind, GuestAddr};

const USER_SPACE_END: u64 = 1 << 47;

/// A longer range must prove that it exists: `write` to `/dev/null` succeeds with any length.
const TRUSTED_LENGTH: u64 = 1 << 16;

#[derive(Clone, Copy, Debug)]
pub(super) struct Buffer {
    pub(super) pointer: Arg,
    pub(super) shape: Shape,
    pub(super) kind: AccessKind,
    pub(super) when: When,
}

/// What a pointer argument points to.
#[derive(Clone, Copy, Debug)]
pub(super) enum Shape {
    Bytes(u32),
    /// As many elements of `unit` bytes as an argument says.
    Counted {
        count: Arg,
        unit: u8,
    },
    /// As many elements as the result says, but no more than fit: some calls return the size they need.
    Returned {
        capacity: Arg,
        unit: u8,
    },
    /// A System V message: a type, then as many bytes as the result says.
    ReturnedAfterType,
    /// As many bytes as the `int` behind this argument says afterwards.
    SizedBy(Arg),
    String,
    /// An `iovec` array with its count in this argument, and as much of its data as the result says.
    Vectors(Arg),
    /// A `msghdr`, and as much of its data as the result says.
    Message,
    /// As many `mmsghdr` as the result says.
    Messages,
    /// A `pollfd` array with its count in this argument: `fd` and `events` are read, `revents` written.
    Polled(Arg),
    /// An `fd_set` with its limit in the first argument.
    DescriptorSet,
}

/// The results after which something is known to have happened.
#[derive(Clone, Copy, Debug)]
pub(super) enum When {
    /// Any but the errors that come before a string is read.
    Attempted,
    /// Success, and the errors that come only after the arguments have been read.
    Accepted,
    Succeeded,
    Positive,
    Interrupted,
    SucceededOrInterrupted,
}

impl When {
    pub(super) fn holds(self, result: i64) -> bool {
        use libc::{EAGAIN, EBADF, ECONNREFUSED, EFAULT, EINPROGRESS, EINTR, EINVAL, ENOSYS, ETIMEDOUT};
        let errno = if (-4095..0).contains(&result) { -result as i32 } else { 0 };
        match self {
            Self::Attempted => !matches!(errno, EFAULT | ENOSYS | EINVAL | EBADF),
            Self::Accepted => matches!(errno, 0 | EINTR | EAGAIN | ETIMEDOUT | EINPROGRESS | ECONNREFUSED),
            Self::Succeeded => errno == 0,
            Self::Positive => result > 0,
            Self::Interrupted => errno == EINTR,
            Self::SucceededOrInterrupted => matches!(errno, 0 | EINTR),
        }
    }
}

impl Syscall {
    /// Visits the start and length of each range that a finished call read or wrote. `result` is the
    /// kernel's, so an error is a negated errno. `memory` fills a buffer from the guest, or returns false.
    pub fn accesses(
        &self,
        args: &[u64; 6],
        result: i64,
        memory: &impl Fn(GuestAddr, &mut [u8]) -> bool,
        mut visit: impl FnMut(AccessKind, GuestAddr, u64),
    ) {
        let mut walk = Walk { args, result, memory: Reader(memory), visit: &mut visit };
        for buffer in self.refined(args).buffers.iter().flatten() {
            if buffer.when.holds(result) && walk.arg(buffer.pointer) != 0 {
                walk.buffer(buffer);
            }
        }
    }
}

struct Walk<'a> {
    args: &'a [u64; 6],
    result: i64,
    memory: Reader<'a>,
    visit: &'a mut dyn FnMut(AccessKind, GuestAddr, u64),
}

impl Walk<'_> {
    fn arg(&self, position: Arg) -> u64 {
        self.args[usize::from(position)]
    }

    /// Most counts are `int`s, whose register may hold anything in its upper half.
    fn count(&self, position: Arg) -> u32 {
        self.arg(position) as u32
    }

    fn buffer(&mut self, &Buffer { pointer, shape, kind, .. }: &Buffer) {
        let start = GuestAddr(self.arg(pointer));
        let returned = self.result.max(0) as u64;
        let length = match shape {
            Shape::Bytes(length) => length.into(),
            Shape::Counted { count, unit } => u64::from(self.count(count)) * u64::from(unit),
            Shape::Returned { capacity, unit } => {
                returned.min(self.arg(capacity)).saturating_mul(unit.into())
            }
            Shape::ReturnedAfterType => size_of::<libc::c_long>() as u64 + returned,
            Shape::SizedBy(size) => return self.sized(kind, start, GuestAddr(self.arg(size))),
            Shape::String => self.memory.string_size(start).unwrap_or(0),
            Shape::Vectors(count) => return self.vectors(kind, start, self.count(count).into(), returned),
            Shape::Message => return self.message(kind, start, returned),
            Shape::Messages => return self.messages(kind, start, returned),
            Shape::Polled(count) => return self.polled(kind, start, self.count(count)),
            // Programs pass their descriptor limit with an ordinary set, and get away with it because the
            // kernel stops at the size of its table.
            Shape::DescriptorSet => u64::from(self.count(0).min(libc::FD_SETSIZE as u32)).div_ceil(64) * 8,
        };
        self.range(kind, start, length);
    }

    fn sized(&mut self, kind: AccessKind, start: GuestAddr, size: GuestAddr) {
        let Some(length) = self.memory.int(size) else { return };
        self.range(AccessKind::Write, size, size_of::<libc::socklen_t>() as u64);
        self.range(kind, start, length.max(0) as u64);
    }

    fn vectors(&mut self, kind: AccessKind, array: GuestAddr, count: u64, mut left: u64) {
        let mut entries = 0;
        for span in self.memory.vectors(array, count) {
            let length = span.length.min(left);
            self.range(kind, span.start, length);
            left -= length;
            entries += 1;
        }
        self.range(AccessKind::Read, array, entries * size_of::<iovec>() as u64);
    }

    fn message(&mut self, kind: AccessKind, header: GuestAddr, transferred: u64) {
        let Some(message) = self.memory.message(header) else { return };
        self.range(AccessKind::Read, header, size_of::<msghdr>() as u64);
        self.range(kind, message.name.start, message.name.length);
        self.range(kind, message.control.start, message.control.length);
        self.vectors(kind, message.vectors, message.vector_count, transferred);
        if kind == AccessKind::Write {
            if !message.name.start.is_null() {
                self.range(kind, header + offset_of!(msghdr, msg_namelen) as u64, 4);
            }
            self.range(kind, header + offset_of!(msghdr, msg_controllen) as u64, 8);
            self.range(kind, header + offset_of!(msghdr, msg_flags) as u64, 4);
        }
    }

    fn messages(&mut self, kind: AccessKind, array: GuestAddr, count: u64) {
        for header in layout::batch(array, count) {
            let length_field = header + offset_of!(mmsghdr, msg_len) as u64;
            let Some(transferred) = self.memory.int(length_field) else { return };
            self.message(kind, header, transferred.max(0) as u64);
            self.range(AccessKind::Write, length_field, 4);
        }
    }

    fn polled(&mut self, kind: AccessKind, array: GuestAddr, count: u32) {
        let returned_events = offset_of!(pollfd, revents) as u64;
        for entry in self.memory.polled(array, count) {
            match kind {
                AccessKind::Read => self.range(kind, entry.address, returned_events),
                AccessKind::Write => self.range(kind, entry.address + returned_events, 2),
            }
        }
    }

    fn range(&mut self, kind: AccessKind, start: GuestAddr, length: u64) {
        if start.is_null() || length == 0 || start.0.saturating_add(length) > USER_SPACE_END {
            return;
        }
        let exists = |address| self.memory.0(address, &mut [0]);
        if length <= TRUSTED_LENGTH || (exists(start) && exists(start + (length - 1))) {
            (self.visit)(kind, start, length);
        }
    }
}
