//! Reads the kernel's structures out of guest memory.
//!
//! Invariant: every read may fail and every count is bounded, because another thread may have changed
//! or unmapped a structure since the kernel saw it.

use std::mem::offset_of;

use libc::{cmsghdr, iovec, mmsghdr, msghdr, pollfd};

use crate::addr::{GuestAddr, PAGE};

/// The kernel's limit on the entries of an `iovec` or `mmsghdr` array.
const MAX_VECTORS: u64 = 1024;
/// The kernel's default ceiling on a process's descriptors.
const MAX_DESCRIPTORS: u64 = 1 << 20;
/// The kernel's limit on the descriptors in one message.
const MAX_RIGHTS: u64 = 253;

#[derive(Clone, Copy)]
pub(super) struct Reader<'a>(pub(super) &'a dyn Fn(GuestAddr, &mut [u8]) -> bool);

#[derive(Clone, Copy)]
pub(super) struct Span {
    pub(super) start: GuestAddr,
    pub(super) length: u64,
}

/// A `msghdr`.
pub(super) struct Message {
    pub(super) name: Span,
    pub(super) vectors: GuestAddr,
    pub(super) vector_count: u64,
    pub(super) control: Span,
}

/// A `pollfd`.
pub(super) struct Polled {
    pub(super) address: GuestAddr,
    pub(super) descriptor: i32,
    pub(super) returned_events: i16,
}

impl Reader<'_> {
    fn bytes<const N: usize>(self, address: GuestAddr) -> Option<[u8; N]> {
        let mut bytes = [0; N];
        (!address.is_null() && self.0(address, &mut bytes)).then_some(bytes)
    }

    pub(super) fn int(self, address: GuestAddr) -> Option<i32> {
        self.bytes(address).map(i32::from_le_bytes)
    }

    pub(super) fn word(self, address: GuestAddr) -> Option<u64> {
        self.bytes(address).map(u64::from_le_bytes)
    }

    /// The size of a C string with its NUL, or as much of it as the kernel would look at.
    pub(super) fn string_size(self, start: GuestAddr) -> Option<u64> {
        const LIMIT: u64 = libc::PATH_MAX as u64;
        let mut buffer = [0; 256];
        let mut size = 0;
        while size < LIMIT {
            let address = start + size;
            // The next page may be unmapped.
            let length = (PAGE - address.0 % PAGE).min(LIMIT - size).min(buffer.len() as u64);
            let chunk = &mut buffer[..length as usize];
            self.0(address, chunk).then_some(())?;
            if let Some(nul) = chunk.iter().position(|&byte| byte == 0) {
                return Some(size + nul as u64 + 1);
            }
            size += length;
        }
        Some(LIMIT)
    }

    pub(super) fn vectors(self, array: GuestAddr, count: u64) -> impl Iterator<Item = Span> {
        elements::<iovec>(array, count.min(MAX_VECTORS)).map_while(move |address| {
            let bytes: [u8; size_of::<iovec>()] = self.bytes(address)?;
            Some(Span {
                start: GuestAddr(field(&bytes, offset_of!(iovec, iov_base), 8)),
                length: field(&bytes, offset_of!(iovec, iov_len), 8),
            })
        })
    }

    pub(super) fn message(self, address: GuestAddr) -> Option<Message> {
        let bytes: [u8; size_of::<msghdr>()] = self.bytes(address)?;
        let word = |offset| field(&bytes, offset, 8);
        let name_length = field(&bytes, offset_of!(msghdr, msg_namelen), 4);
        Some(Message {
            name: Span {
                start: GuestAddr(word(offset_of!(msghdr, msg_name))),
                length: name_length.min(size_of::<libc::sockaddr_storage>() as u64),
            },
            vectors: GuestAddr(word(offset_of!(msghdr, msg_iov))),
            vector_count: word(offset_of!(msghdr, msg_iovlen)),
            control: Span {
                start: GuestAddr(word(offset_of!(msghdr, msg_control))),
                length: word(offset_of!(msghdr, msg_controllen)),
            },
        })
    }

    pub(super) fn polled(self, array: GuestAddr, count: u32) -> impl Iterator<Item = Polled> {
        elements::<pollfd>(array, MAX_DESCRIPTORS.min(count.into())).map_while(move |address| {
            let bytes: [u8; size_of::<pollfd>()] = self.bytes(address)?;
            Some(Polled {
                address,
                descriptor: field(&bytes, offset_of!(pollfd, fd), 4) as i32,
                returned_events: field(&bytes, offset_of!(pollfd, revents), 2) as i16,
            })
        })
    }

    /// The members of an `fd_set` that are below `limit`.
    pub(super) fn members(self, set: GuestAddr, limit: u32) -> impl Iterator<Item = i32> {
        let limit = MAX_DESCRIPTORS.min(limit.into());
        let words = elements::<u64>(set, limit.div_ceil(64)).map_while(move |address| self.word(address));
        (0..)
            .zip(words)
            .filter(|&(_, word)| word != 0)
            .flat_map(|(index, word)| {
                (0..64).filter(move |bit| word >> bit & 1 != 0).map(move |bit| index * 64 + bit)
            })
            .take_while(move |&descriptor| descriptor < limit as i32)
    }

    /// The descriptors that arrived as `SCM_RIGHTS` with the `msghdr` at `address`.
    pub(super) fn rights(self, address: GuestAddr) -> Option<impl Iterator<Item = i32>> {
        const HEADER: u64 = size_of::<cmsghdr>() as u64;
        let Span { mut start, length } = self.message(address)?.control;
        let mut left = length.min(PAGE);
        while left >= HEADER {
            let bytes: [u8; HEADER as usize] = self.bytes(start)?;
            let size = field(&bytes, offset_of!(cmsghdr, cmsg_len), 8).clamp(HEADER, left);
            let int = |offset| field(&bytes, offset, 4) as i32;
            if int(offset_of!(cmsghdr, cmsg_level)) == libc::SOL_SOCKET
                && int(offset_of!(cmsghdr, cmsg_type)) == libc::SCM_RIGHTS
            {
                let count = MAX_RIGHTS.min((size - HEADER) / 4);
                return Some(
                    elements::<i32>(start + HEADER, count).map_while(move |address| self.int(address)),
                );
            }
            start = start + size.next_multiple_of(8);
            left = left.saturating_sub(size.next_multiple_of(8));
        }
        None
    }
}

/// The addresses of the entries of an `mmsghdr` array, each of which starts with a `msghdr`.
pub(super) fn batch(array: GuestAddr, count: u64) -> impl Iterator<Item = GuestAddr> {
    elements::<mmsghdr>(array, count.min(MAX_VECTORS))
}

fn elements<T>(array: GuestAddr, count: u64) -> impl Iterator<Item = GuestAddr> {
    (0..count).map(move |index| array + index * size_of::<T>() as u64)
}

fn field(bytes: &[u8], offset: usize, size: usize) -> u64 {
    let mut word = [0; 8];
    word[..size].copy_from_slice(&bytes[offset..offset + size]);
    u64::from_le_bytes(word)
}
