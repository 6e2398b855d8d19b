//! Lazily touched memory that Rust and emitted code share. All of this crate's `unsafe` is here.

use std::arch::asm;
use std::arch::x86_64::{
    __m128i, _mm_and_si128, _mm_cmpeq_epi32, _mm_loadu_si128, _mm_movemask_epi8, _mm_set_epi32,
    _mm_set1_epi32, _mm_storeu_si128,
};
use std::io;
use std::marker::PhantomData;
use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64, AtomicUsize};

use crate::lock;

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
        mapping.view().advise(0..len, libc::MADV_DONTDUMP);
        // Most of it is touched sparsely, where huge pages would multiply its cost.
        mapping.view().advise(0..len, libc::MADV_NOHUGEPAGE);
        Ok(mapping)
    }

    pub fn address(&self) -> u64 {
        self.start as u64
    }

    #[inline(always)]
    pub fn view(&self) -> View<'_> {
        View { start: self.start, len: self.len, mapping: PhantomData }
    }

    #[inline(always)]
    pub fn slice<T: Shared>(&self, offset: usize, count: usize) -> &[T] {
        self.view().slice(offset, count)
    }

    pub fn discard(&self, pages: Range<usize>) {
        self.view().discard(pages);
    }
}

/// A borrowed mapping that fits in registers.
#[derive(Clone, Copy)]
pub(crate) struct View<'a> {
    start: usize,
    len: usize,
    mapping: PhantomData<&'a Mapping>,
}

impl<'a> View<'a> {
    pub fn address(self) -> u64 {
        self.start as u64
    }

    /// `count` items from the byte at `offset`.
    #[inline(always)]
    pub fn slice<T: Shared>(self, offset: usize, count: usize) -> &'a [T] {
        assert!(offset.is_multiple_of(align_of::<T>()) && offset + count * size_of::<T>() <= self.len);
        // SAFETY: in bounds and aligned, and the memory lives for `'a`.
        unsafe { std::slice::from_raw_parts((self.start + offset) as *const T, count) }
    }

    #[inline(always)]
    pub fn prefetch(self, offset: usize) {
        // SAFETY: a prefetch of any address does nothing that can be seen.
        unsafe {
            asm!("prefetcht0 [{}]", in(reg) self.start + offset, options(readonly, nostack, preserves_flags))
        }
    }

    fn advise(self, pages: Range<usize>, advice: i32) {
        assert!(pages.start <= pages.end && pages.end <= self.len);
        // SAFETY: in bounds, and at worst turns memory that is only reached through atomics to zeros.
        unsafe { libc::madvise((self.start + pages.start) as _, pages.len(), advice) };
    }

    /// Turns whole pages back into zeros that take no memory.
    pub fn discard(self, pages: Range<usize>) {
        self.advise(pages, libc::MADV_DONTNEED);
    }

    pub fn use_huge_pages(self, pages: Range<usize>, wanted: bool) {
        self.advise(pages, if wanted { libc::MADV_HUGEPAGE } else { libc::MADV_NOHUGEPAGE });
    }

    /// Splits whole pages into runs, and says of each whether it is in memory. One that is not is
    /// untouched or swapped out.
    pub fn residence(self, pages: Range<usize>, mut visit: impl FnMut(Range<usize>, bool)) {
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

/// Up to `COUNT` mappings of `LEN` bytes, made on demand, each of which is one load away.
pub(crate) struct Directory<const COUNT: usize, const LEN: usize> {
    starts: Mapping,
    mappings: Mutex<Vec<(usize, Mapping)>>,
}

impl<const COUNT: usize, const LEN: usize> Directory<COUNT, LEN> {
    pub fn new() -> io::Result<Self> {
        Ok(Self { starts: Mapping::new(COUNT * 8)?, mappings: Mutex::default() })
    }

    #[inline(always)]
    fn start(&self, index: usize) -> Option<&AtomicU64> {
        // SAFETY: `starts` has `COUNT` words.
        (index < COUNT).then(|| unsafe { &*(self.starts.start as *const AtomicU64).add(index) })
    }

    #[inline(always)]
    pub fn get(&self, index: usize) -> Option<View<'_>> {
        let start = self.start(index)?.load(Acquire) as usize;
        (start != 0).then_some(View { start, len: LEN, mapping: PhantomData })
    }

    /// `None` if the index is out of range, or there are `most` mappings already, or there is no room.
    pub fn get_or_add(&self, index: usize, most: usize) -> Option<View<'_>> {
        let mut mappings = lock(&self.mappings);
        if self.start(index)?.load(Acquire) == 0 && mappings.len() < most {
            let mapping = Mapping::new(LEN).ok()?;
            self.start(index)?.store(mapping.address(), Release);
            mappings.push((index, mapping));
        }
        self.get(index)
    }

    pub fn indexes(&self) -> Vec<usize> {
        lock(&self.mappings).iter().map(|&(index, _)| index).collect()
    }
}

/// A list that only grows and never moves, so that it can be read while it grows.
pub(crate) struct Slab<T> {
    mapping: Mapping,
    len: AtomicUsize,
    growing: Mutex<()>,
    items: PhantomData<T>,
}

impl<T> Slab<T> {
    pub fn new(capacity: usize) -> io::Result<Self> {
        let mapping = Mapping::new(capacity * size_of::<T>())?;
        Ok(Self { mapping, len: AtomicUsize::new(0), growing: Mutex::default(), items: PhantomData })
    }

    #[inline(always)]
    pub fn get(&self, index: usize) -> Option<&T> {
        // SAFETY: items below the length are initialised, and stay so.
        (index < self.len.load(Acquire)).then(|| unsafe { &*(self.mapping.start as *const T).add(index) })
    }

    /// Where the first item is.
    pub fn address(&self) -> u64 {
        self.mapping.address()
    }

    /// Returns the item's index, unless the list is full.
    pub fn push(&self, item: T) -> Option<usize> {
        let _growing = lock(&self.growing);
        let index =
            Some(self.len.load(Acquire)).filter(|len| (len + 1) * size_of::<T>() <= self.mapping.len)?;
        // SAFETY: in bounds, aligned, and beyond what anyone else can reach.
        unsafe { (self.mapping.start as *mut T).add(index).write(item) };
        self.len.store(index + 1, Release);
        Some(index)
    }
}

impl<T> Drop for Slab<T> {
    fn drop(&mut self) {
        // SAFETY: these items are initialised, and nothing borrows them.
        unsafe {
            std::ptr::slice_from_raw_parts_mut(self.mapping.start as *mut T, *self.len.get_mut())
                .drop_in_place()
        };
    }
}

/// Clocks are joined this many entries at a time.
pub(crate) const LANES: usize = 4;

/// Raises each entry of a thread's own clock, which only it writes, to the one in `from`. Returns whether
/// any was lower.
#[inline]
pub(crate) fn raise_own(own: &[AtomicU32], from: &[[u32; LANES]]) -> bool {
    assert!(own.len() >= from.len() * LANES);
    // SAFETY: both are long enough, and a vector store changes each aligned entry whole.
    unsafe { raise(own.as_ptr().cast_mut().cast(), from.as_ptr().cast(), from.len()) }
}

/// Raises one entry of a thread's own clock by storing its whole group: a processor is slow to load a
/// group just after a store to a part of it.
#[inline(always)]
pub(crate) fn raise_entry(own: &[AtomicU32], index: usize, value: u32) {
    let group = &own[index / LANES * LANES..][..LANES];
    // SAFETY: as for `raise_own`, and SSE2 is part of x86-64.
    unsafe {
        let lane = _mm_cmpeq_epi32(_mm_set_epi32(3, 2, 1, 0), _mm_set1_epi32((index % LANES) as i32));
        raise(group.as_ptr().cast_mut().cast(), &_mm_and_si128(lane, _mm_set1_epi32(value as i32)), 1);
    }
}

/// Raises each entry of `clock` to the one in a thread's clock.
#[inline]
pub(crate) fn raise_to(clock: &mut [[u32; LANES]], from: &[AtomicU32]) {
    assert!(from.len() >= clock.len() * LANES);
    // SAFETY: both are long enough, and a vector load reads each aligned entry whole.
    unsafe { raise(clock.as_mut_ptr().cast(), from.as_ptr().cast(), clock.len()) };
}

/// # Safety
/// Both must have `count` vectors. The engine does not start without SSE 4.2.
#[inline(always)]
unsafe fn raise(to: *mut __m128i, from: *const __m128i, count: usize) -> bool {
    // SAFETY: the caller's promise. The intrinsic could not be inlined into code built for SSE2.
    unsafe {
        let mut same = _mm_set1_epi32(-1);
        for index in 0..count {
            let (own, mut most) = (_mm_loadu_si128(to.add(index)), _mm_loadu_si128(from.add(index)));
            asm!("pmaxud {}, {}", inout(xmm_reg) most, in(xmm_reg) own, options(pure, nomem, nostack));
            _mm_storeu_si128(to.add(index), most);
            same = _mm_and_si128(same, _mm_cmpeq_epi32(own, most));
        }
        _mm_movemask_epi8(same) != 0xffff
    }
}
