//! Turns a row and a call into what it means for descriptors, and for ordering through them.
//!
//! Invariant: effects come in the order in which they happen, and never name a negative descriptor.
//! Gives up: descriptors made by `clone`, `bpf`, `io_uring` operations and most `ioctl`s are not seen.

use super::accesses::When;
use super::layout::{self, Reader};
use super::{Arg, Syscall};
use crate::addr::GuestAddr;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DescriptorEffect {
    /// Needed the descriptor to be open, and orders nothing.
    Uses(i32),
    /// Did something that a later `Receives` or `Ready` can observe, here or at the other end.
    Sends(i32),
    /// Took data, a connection, an event or the end of the stream.
    Receives(i32),
    /// `poll` or `select` found input, a hang-up or an error.
    Ready(i32),
    Opens(i32),
    /// The two ends of a pipe (reading end first) or of a socket pair.
    OpensPair(i32, i32),
    /// `to` is now the same file as `from`. If it was open, it was closed first.
    Duplicates {
        from: i32,
        to: i32,
    },
    Closes(i32),
    /// Closed whichever were open from `first` to `last` inclusive, which may be `i32::MAX`.
    ClosesRange {
        first: i32,
        last: i32,
    },
}

/// A [`DescriptorEffect`] in terms of a call's arguments and result.
#[derive(Clone, Copy, Debug)]
pub(super) enum Role {
    Uses(Arg),
    Sends(Arg),
    Receives(Arg, When),
    /// The arguments are those of `poll`.
    Polls,
    /// The arguments are those of `select`.
    Selects,
    /// The result is a new descriptor.
    Opens,
    /// The argument points to two new descriptors.
    OpensPair(Arg),
    /// The argument points to a `msghdr`, which may have brought descriptors.
    OpensRights(Arg),
    /// The same for as many `mmsghdr` as the result says.
    OpensBatchRights(Arg),
    /// The result is a copy of the first argument.
    Duplicates,
    Closes(Arg),
    /// The arguments are those of `close_range`.
    ClosesRange,
}

impl Syscall {
    /// Visits the descriptors that the call is about to send through. The receiver may run before the
    /// call returns, so a release cannot wait for [`Self::descriptor_effects`].
    pub fn sends(&self, args: &[u64; 6], mut visit: impl FnMut(i32)) {
        for role in self.refined(args).roles.into_iter().flatten() {
            if let Role::Sends(position) = role
                && let descriptor @ 0.. = args[usize::from(position)] as i32
            {
                visit(descriptor);
            }
        }
    }

    /// Visits what a finished call did. The parameters are as for [`Self::accesses`].
    pub fn descriptor_effects(
        &self,
        args: &[u64; 6],
        result: i64,
        memory: &impl Fn(GuestAddr, &mut [u8]) -> bool,
        mut visit: impl FnMut(DescriptorEffect),
    ) {
        for role in self.refined(args).roles.into_iter().flatten() {
            if role.took_effect(result) {
                role.effects(args, result, Reader(memory), &mut |effect| {
                    if effect.lowest_descriptor() >= 0 {
                        visit(effect);
                    }
                });
            }
        }
    }
}

impl Role {
    fn took_effect(self, result: i64) -> bool {
        match self {
            Self::Receives(_, when) => when.holds(result),
            Self::Polls | Self::Selects => result > 0,
            Self::Sends(_) => result >= 0 || result == -i64::from(libc::EINPROGRESS),
            // `close` frees the descriptor even when it reports an error.
            Self::Closes(_) => result != -i64::from(libc::EBADF),
            _ => result >= 0,
        }
    }

    fn effects(self, args: &[u64; 6], result: i64, memory: Reader, visit: &mut dyn FnMut(DescriptorEffect)) {
        use DescriptorEffect as Effect;
        let descriptor = |position: Arg| args[usize::from(position)] as i32;
        let pointer = |position: Arg| GuestAddr(args[usize::from(position)]);
        let rights = |header| memory.rights(header).into_iter().flatten().map(Effect::Opens);
        match self {
            Self::Uses(position) => visit(Effect::Uses(descriptor(position))),
            Self::Sends(position) => visit(Effect::Sends(descriptor(position))),
            Self::Receives(position, _) => visit(Effect::Receives(descriptor(position))),
            Self::Polls => {
                // Room to write says nothing about what was sent.
                let silent = libc::POLLOUT | libc::POLLWRNORM | libc::POLLWRBAND | libc::POLLNVAL;
                let entries = memory.polled(pointer(0), args[1] as u32);
                let ready = entries.filter(|entry| entry.returned_events & !silent != 0);
                ready.for_each(|entry| visit(Effect::Ready(entry.descriptor)));
            }
            Self::Selects => {
                for set in [pointer(1), pointer(3)] {
                    memory
                        .members(set, args[0] as u32)
                        .take(result as usize)
                        .map(Effect::Ready)
                        .for_each(&mut *visit);
                }
            }
            Self::Opens => visit(Effect::Opens(result as i32)),
            Self::OpensPair(position) => {
                if let Some(both) = memory.word(pointer(position)) {
                    visit(Effect::OpensPair(both as i32, (both >> 32) as i32));
                }
            }
            Self::OpensRights(position) => rights(pointer(position)).for_each(visit),
            Self::OpensBatchRights(position) => {
                layout::batch(pointer(position), result as u64).flat_map(rights).for_each(visit);
            }
            Self::Duplicates if descriptor(0) == result as i32 => visit(Effect::Uses(descriptor(0))),
            Self::Duplicates => visit(Effect::Duplicates { from: descriptor(0), to: result as i32 }),
            Self::Closes(position) => visit(Effect::Closes(descriptor(position))),
            Self::ClosesRange => {
                let last = i32::try_from(args[1] as u32).unwrap_or(i32::MAX);
                visit(Effect::ClosesRange { first: descriptor(0), last });
            }
        }
    }
}

impl DescriptorEffect {
    fn lowest_descriptor(self) -> i32 {
        use DescriptorEffect::*;
        match self {
            Uses(only) | Sends(only) | Receives(only) | Ready(only) | Opens(only) | Closes(only) => only,
            OpensPair(a, b) | Duplicates { from: a, to: b } | ClosesRange { first: a, last: b } => a.min(b),
        }
    }
}
