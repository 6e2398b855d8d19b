//! Copies to and from guest memory. A bad address is an error, never a crash.

use std::arch::global_asm;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use syscalls::Errno;

use crate::addr::{GuestAddr, PAGE};

/// The guest named memory that is not there, or not for this use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("bad guest address")]
pub struct Fault;

impl From<Fault> for Errno {
    fn from(_: Fault) -> Self {
        Errno::EFAULT
    }
}

// Leaf functions that return 1. A fault anywhere before `failed` resumes there, and so returns 0.
global_asm!(
    ".globl unsnarl_copy, unsnarl_load32, unsnarl_swap32, unsnarl_scan, unsnarl_copy_failed",
    ".hidden unsnarl_copy, unsnarl_load32, unsnarl_swap32, unsnarl_scan, unsnarl_copy_failed",
    ".globl unsnarl_compare",
    ".hidden unsnarl_compare",
    "unsnarl_copy:",
    "mov rcx, rdx",
    "rep movsb",
    "mov eax, 1",
    "ret",
    "unsnarl_load32:",
    "mov eax, [rsi]",
    "mov [rdi], eax",
    "mov eax, 1",
    "ret",
    "unsnarl_swap32:",
    "mov eax, [rsi]",
    "lock cmpxchg [rdi], edx",
    "mov [rsi], eax",
    "mov eax, 1",
    "ret",
    // Aligned loads never cross into a page that the search does not reach.
    "unsnarl_scan:",
    "movd xmm2, ecx",
    "movd xmm3, r8d",
    "pshufd xmm2, xmm2, 0",
    "pshufd xmm3, xmm3, 0",
    "mov r8, rdi",
    "and r8, -16",
    "mov ecx, edi",
    "and ecx, 15",
    "mov r9d, -1",
    "shl r9d, cl",
    "2: movdqa xmm0, [r8]",
    "movdqa xmm1, xmm0",
    "pcmpeqb xmm0, xmm2",
    "pcmpeqb xmm1, xmm3",
    "por xmm0, xmm1",
    "pmovmskb eax, xmm0",
    "and eax, r9d",
    "jnz 3f",
    "mov r9d, -1",
    "add r8, 16",
    "mov rcx, r8",
    "sub rcx, rdi",
    "cmp rcx, rsi",
    "jb 2b",
    "jmp 4f",
    "3: bsf ecx, eax",
    "add rcx, r8",
    "sub rcx, rdi",
    "4: mov [rdx], rcx",
    "mov eax, 1",
    "ret",
    // Two pointers cannot both be aligned, so this goes a byte at a time near the end of either's page.
    "unsnarl_compare:",
    "xor r9d, r9d",
    "pxor xmm2, xmm2",
    "2: lea eax, [rdi + r9 + 16]",
    "test eax, 0xff0",
    "jz 4f",
    "lea eax, [rsi + r9 + 16]",
    "test eax, 0xff0",
    "jz 4f",
    "movdqu xmm0, [rdi + r9]",
    "movdqu xmm1, [rsi + r9]",
    "pcmpeqb xmm1, xmm0",
    "pcmpeqb xmm0, xmm2",
    "pmovmskb eax, xmm1",
    "pmovmskb r10d, xmm0",
    "xor eax, 0xffff",
    "and r10d, r8d",
    "or eax, r10d",
    "jnz 5f",
    "add r9, 16",
    "3: cmp r9, rdx",
    "jb 2b",
    "jmp 6f",
    "4: movzx eax, byte ptr [rdi + r9]",
    "cmp al, [rsi + r9]",
    "jne 6f",
    // Only a NUL goes negative.
    "dec eax",
    "and eax, r8d",
    "js 6f",
    "inc r9",
    "jmp 3b",
    "5: bsf eax, eax",
    "add r9, rax",
    "6: mov [rcx], r9",
    "mov eax, 1",
    "ret",
    "unsnarl_copy_failed:",
    "xor eax, eax",
    "ret",
);

unsafe extern "C" {
    fn unsnarl_copy(to: u64, from: u64, len: usize) -> bool;
    fn unsnarl_load32(to: &mut u32, from: u64) -> bool;
    fn unsnarl_swap32(word: u64, expected: &mut u32, new: u32) -> bool;
    /// `this` and `that` are bytes, four times over. `index` may come out above `limit`, which is not zero.
    fn unsnarl_scan(from: u64, limit: u64, index: &mut u64, this: u32, that: u32) -> bool;
    /// `nul_ends` is all ones or zero. `limit` and `index` are as above.
    fn unsnarl_compare(a: u64, b: u64, limit: u64, index: &mut u64, nul_ends: i32) -> bool;
    fn unsnarl_copy_failed();
}

/// Where to resume after a fault at `rip`, if that is in one of the functions here.
pub(crate) fn recovery(rip: u64) -> Option<u64> {
    let failed = unsnarl_copy_failed as *const () as u64;
    (unsnarl_copy as *const () as u64..failed).contains(&rip).then_some(failed)
}

fn check(succeeded: bool) -> Result<(), Fault> {
    if succeeded { Ok(()) } else { Err(Fault) }
}

pub fn read(from: GuestAddr, to: &mut [u8]) -> Result<(), Fault> {
    // SAFETY: `to` is ours, and a fault on `from` is recovered.
    check(unsafe { unsnarl_copy(to.as_mut_ptr() as u64, from.0, to.len()) })
}

pub fn write(to: GuestAddr, from: &[u8]) -> Result<(), Fault> {
    // SAFETY: the guest could make this store itself, and a fault is recovered.
    check(unsafe { unsnarl_copy(to.0, from.as_ptr() as u64, from.len()) })
}

pub fn read_u32(from: GuestAddr) -> Result<u32, Fault> {
    let mut value = 0;
    // SAFETY: as for `read`.
    check(unsafe { unsnarl_load32(&mut value, from.0) }).map(|()| value)
}

pub fn read_u64(from: GuestAddr) -> Result<u64, Fault> {
    read_words::<1>(from).map(|[word]| word)
}

pub fn read_words<const N: usize>(from: GuestAddr) -> Result<[u64; N], Fault> {
    let mut bytes = [[0; 8]; N];
    read(from, bytes.as_flattened_mut())?;
    Ok(bytes.map(u64::from_le_bytes))
}

pub fn write_words<const N: usize>(to: GuestAddr, words: [u64; N]) -> Result<(), Fault> {
    write(to, words.map(u64::to_le_bytes).as_flattened())
}

/// Changes a word atomically, and returns its old value.
pub(crate) fn update_u32(word: GuestAddr, change: impl Fn(u32) -> u32) -> Result<u32, Fault> {
    let mut seen = read_u32(word)?;
    loop {
        let old = seen;
        // SAFETY: as for `write`.
        check(unsafe { unsnarl_swap32(word.0, &mut seen, change(old)) })?;
        if seen == old {
            return Ok(old);
        }
    }
}

/// The index of the first byte that is either of `bytes`, or `limit` if that is less.
#[inline]
pub fn find_either(from: GuestAddr, bytes: [u8; 2], limit: u64) -> Result<u64, Fault> {
    let [this, that] = bytes.map(|byte| u32::from_ne_bytes([byte; 4]));
    let mut index = 0;
    // SAFETY: as for `read`.
    check(limit == 0 || unsafe { unsnarl_scan(from.0, limit, &mut index, this, that) })?;
    Ok(index.min(limit))
}

/// The length of a NUL-terminated string, or `limit` if that is less.
#[inline]
pub fn string_length(string: GuestAddr, limit: u64) -> Result<u64, Fault> {
    find_either(string, [0, 0], limit)
}

/// How many bytes are the same at `a` and `b`, up to `limit`. With `nul_ends`, only those before a NUL count.
#[inline]
pub fn common_prefix(a: GuestAddr, b: GuestAddr, limit: u64, nul_ends: bool) -> Result<u64, Fault> {
    let mut index = 0;
    // SAFETY: as for `read`.
    check(limit == 0 || unsafe { unsnarl_compare(a.0, b.0, limit, &mut index, -i32::from(nul_ends)) })?;
    Ok(index.min(limit))
}

/// A NUL-terminated string, cut off at `limit` bytes.
pub fn read_string(string: GuestAddr, limit: u64) -> Result<OsString, Fault> {
    let mut bytes = vec![0; string_length(string, limit)? as usize];
    read(string, &mut bytes)?;
    Ok(OsString::from_vec(bytes))
}

/// Reads as much as is there, and returns how much that was.
pub fn read_prefix(from: GuestAddr, to: &mut [u8]) -> usize {
    let mut done = 0;
    while done < to.len() {
        let at = from + done as u64;
        let end = to.len().min(done + (PAGE - at.0 % PAGE) as usize);
        if read(at, &mut to[done..end]).is_err() {
            break;
        }
        done = end;
    }
    done
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The end of a page that is followed by an inaccessible one.
    fn edge() -> GuestAddr {
        let (page, flags) = (PAGE as usize, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: the mapping is new, and nothing else refers to it.
        unsafe {
            let start = libc::mmap(std::ptr::null_mut(), 2 * page, libc::PROT_NONE, flags, -1, 0);
            assert_eq!(libc::mprotect(start, page, libc::PROT_READ | libc::PROT_WRITE), 0);
            GuestAddr(start as u64) + PAGE
        }
    }

    fn put(end: GuestAddr, len: u64, last: u8) -> GuestAddr {
        write(end - 128, &[0xee; 128]).unwrap();
        write(end - 1, &[last]).unwrap();
        write(end - len - 2, &[last]).unwrap();
        end - len - 1
    }

    #[test]
    fn searches_stop_at_the_match_or_the_limit() {
        let edge = edge();
        for (gap, len) in (0..17).flat_map(|gap| (0..50).map(move |len| (gap, len))) {
            let from = put(edge - gap, len, b'x');
            assert_eq!(find_either(from, [b'x', 0], u64::MAX), Ok(len));
            assert_eq!(find_either(from, [0, b'x'], len / 2), Ok(len / 2));
            assert_eq!(find_either(from, [1, 2], len + 1), Ok(len + 1));
            assert_eq!(string_length(put(edge - gap, len, 0), u64::MAX), Ok(len));
        }
    }

    #[test]
    fn comparisons_stop_at_the_difference_the_nul_or_the_limit() {
        let edges = (edge(), edge());
        for (gap, len) in (0..40).flat_map(|gap| (0..50).map(move |len| (gap, len))) {
            for (a, b) in [(edges.0, edges.1 - gap), (edges.0 - gap, edges.1)] {
                assert_eq!(common_prefix(put(a, len, 1), put(b, len, 2), u64::MAX, false), Ok(len));
                let (a, b) = (put(a, len, 0), put(b, len, 0));
                assert_eq!(common_prefix(a, b, u64::MAX, true), Ok(len));
                assert_eq!(common_prefix(a, b, len / 2, true), Ok(len / 2));
                assert_eq!(common_prefix(a, b, len + 1, false), Ok(len + 1));
            }
        }
    }
}
