//! Address space that the engine reserves for itself. Pages cost nothing until they are touched.

use std::io;
use std::sync::atomic::{AtomicU32, AtomicU64};

use crate::addr::PAGE;

pub(crate) struct Region {
    start: u64,
    len: u64,
}

impl Region {
    pub fn new(len: u64) -> io::Result<Self> {
        Self::with_protection(len, libc::PROT_READ | libc::PROT_WRITE)
    }

    pub fn executable(len: u64) -> io::Result<Self> {
        Self::with_protection(len, libc::PROT_READ | libc::PROT_WRITE | libc::PROT_EXEC)
    }

    /// A region whose lowest page faults.
    pub fn stack(len: u64) -> io::Result<Self> {
        let region = Self::new(len)?;
        // SAFETY: the page belongs to this region, and nothing refers to it yet.
        if unsafe { libc::mprotect(region.start as _, PAGE as usize, libc::PROT_NONE) } != 0 {
            return Err(io::Error::last_os_error());
        }
        Ok(region)
    }

    fn with_protection(len: u64, protection: i32) -> io::Result<Self> {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        // SAFETY: a new anonymous mapping at an address of the kernel's choice disturbs nothing.
        let start = unsafe { libc::mmap(std::ptr::null_mut(), len as usize, protection, flags, -1, 0) };
        if start == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: the advice only keeps the mapping out of core files.
        unsafe { libc::madvise(start, len as usize, libc::MADV_DONTDUMP) };
        Ok(Self { start: start as u64, len })
    }

    #[inline]
    pub fn start(&self) -> u64 {
        self.start
    }

    #[inline]
    pub fn end(&self) -> u64 {
        self.start + self.len
    }

    #[inline]
    pub fn words(&self) -> &[AtomicU64] {
        // SAFETY: the mapping is aligned, initialised, and lives as long as `self`.
        unsafe { std::slice::from_raw_parts(self.start as *const AtomicU64, self.len as usize / 8) }
    }

    #[inline]
    pub fn half_words(&self) -> &[AtomicU32] {
        // SAFETY: as for `words`.
        unsafe { std::slice::from_raw_parts(self.start as *const AtomicU32, self.len as usize / 4) }
    }

    /// Turns whole pages back into zeros.
    pub fn discard(&self, start: u64, end: u64) {
        assert!(self.start <= start && start <= end && end <= self.end());
        // SAFETY: the range is inside the mapping, whose contents are only reached through atomics.
        unsafe { libc::madvise(start as _, (end - start) as usize, libc::MADV_DONTNEED) };
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and every reference into it borrowed `self`.
        unsafe { libc::munmap(self.start as _, self.len as usize) };
    }
}
