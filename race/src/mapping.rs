//! Lazily touched memory that Rust and emitted code share. All of this crate's `unsafe` is here.

use std::arch::asm;
use std::arch::x86_64::{__m128i, _mm_loadu_si128, _mm_storeu_si128};
use std::io;
use std::ops::Range;
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};

pub(crate) const PAGE: usize = 4096;

/// Types for which any bits are a value, and which may be written through a shared reference.
pub(crate) trait Shared {}
impl Shared for AtomicU8 {}
impl Shared for AtomicU32 {}
impl Shared for AtomicU64 {}
impl Shared for [AtomicU64; 2] {}

pub(crate) struct Mapping {
    start: usize,
    len: usize,
}

impl Mapping {
    pub fn new(len: usize) -> io::Result<Self> {
        Self::with_flags(0, len, 0)
    }

    /// A mapping that an instruction can name with a 32-bit displacement.
    pub fn low(len: usize) -> io::Result<Self> {
        // As high as it can be, to leave room for a program that is linked at a fixed address.
        Self::with_flags((0x7ff0_0000 - len) & !0xffff, len, libc::MAP_32BIT)
    }

    fn with_flags(hint: usize, len: usize, flags: i32) -> io::Result<Self> {
        let flags = flags | libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        // SAFETY: a new anonymous mapping without `MAP_FIXED` disturbs nothing.
        let start = unsafe { libc::mmap(hint as _, len, libc::PROT_READ | libc::PROT_WRITE, flags, -1, 0) };
        if start == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        let mapping = Self { start: start as usize, len };
        mapping.advise(0..len, libc::MADV_DONTDUMP);
        // Most of it is touched sparsely, where huge pages would multiply its cost.
        mapping.advise(0..len, libc::MADV_NOHUGEPAGE);
        Ok(mapping)
    }

    pub fn address(&self) -> u64 {
        self.start as u64
    }

    /// `count` items from the byte at `offset`.
    #[inline]
    pub fn slice<T: Shared>(&self, offset: usize, count: usize) -> &[T] {
        assert!(offset.is_multiple_of(align_of::<T>()) && offset + count * size_of::<T>() <= self.len);
        // SAFETY: in bounds and aligned, and the memory lives as long as `self`.
        unsafe { std::slice::from_raw_parts((self.start + offset) as *const T, count) }
    }

    fn advise(&self, pages: Range<usize>, advice: i32) {
        assert!(pages.start <= pages.end && pages.end <= self.len);
        // SAFETY: in bounds, and at worst turns memory that is only reached through atomics to zeros.
        unsafe { libc::madvise((self.start + pages.start) as _, pages.len(), advice) };
    }

    /// Turns whole pages back into zeros that take no memory.
    pub fn discard(&self, pages: Range<usize>) {
        self.advise(pages, libc::MADV_DONTNEED);
    }

    pub fn use_huge_pages(&self, pages: Range<usize>, wanted: bool) {
        self.advise(pages, if wanted { libc::MADV_HUGEPAGE } else { libc::MADV_NOHUGEPAGE });
    }

    /// Splits whole pages into runs, and says of each whether it is in memory. One that is not is
    /// untouched or swapped out.
    pub fn residence(&self, pages: Range<usize>, mut visit: impl FnMut(Range<usize>, bool)) {
        assert!(pages.end <= self.len);
        let mut states = [0u8; 1024];
        for start in pages.clone().step_by(states.len() * PAGE) {
            let count = states.len().min((pages.end - start) / PAGE);
            // SAFETY: the pages are ours, and there is a byte for each.
            if unsafe { libc::mincore((self.start + start) as _, count * PAGE, states.as_mut_ptr()) } != 0 {
                states.fill(1);
            }
            let mut at = start;
            for run in states[..count].chunk_by(|a, b| a & 1 == b & 1) {
                visit(at..at + run.len() * PAGE, run[0] & 1 == 1);
                at += run.len() * PAGE;
            }
        }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and every reference into it borrowed `self`.
        unsafe { libc::munmap(self.start as _, self.len) };
    }
}

/// Clocks are joined this many entries at a time.
pub(crate) const LANES: usize = 4;

/// Raises each entry of a thread's own clock, which only it writes, to the one in `from`.
#[inline]
pub(crate) fn raise_own(own: &[AtomicU32], from: &[[u32; LANES]]) {
    assert!(own.len() >= from.len() * LANES);
    // SAFETY: both are long enough, and a vector store changes each aligned entry whole.
    unsafe { raise(own.as_ptr().cast_mut().cast(), from.as_ptr().cast(), from.len()) }
}

/// Raises each entry of `clock` to the one in a thread's clock.
#[inline]
pub(crate) fn raise_to(clock: &mut [[u32; LANES]], from: &[AtomicU32]) {
    assert!(from.len() >= clock.len() * LANES);
    // SAFETY: both are long enough, and a vector load reads each aligned entry whole.
    unsafe { raise(clock.as_mut_ptr().cast(), from.as_ptr().cast(), clock.len()) }
}

/// # Safety
/// Both must have `count` vectors. The engine does not start without SSE 4.2.
#[inline(always)]
unsafe fn raise(to: *mut __m128i, from: *const __m128i, count: usize) {
    for index in 0..count {
        // SAFETY: the caller's promise. The intrinsic could not be inlined into code built for SSE2.
        unsafe {
            let (mut own, other) = (_mm_loadu_si128(to.add(index)), _mm_loadu_si128(from.add(index)));
            asm!("pmaxud {}, {}", inout(xmm_reg) own, in(xmm_reg) other, options(pure, nomem, nostack));
            _mm_storeu_si128(to.add(index), own);
        }
    }
}
