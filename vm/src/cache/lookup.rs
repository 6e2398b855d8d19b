//! The table in which indirect branches find their translation.
//!
//! Invariant: an entry's key is written once, after its code, and goes only when every thread is
//! stopped. So emitted code reads the two words with no lock.

use std::io;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use crate::GuestAddr;
use crate::gate::CodeAddr;
use crate::host::region::Region;
use crate::sites::Mode;

const BUCKETS: usize = 1 << 16;
const PROBES: usize = 16;
/// Probing never wraps, and the last entry stays empty.
const ENTRIES: usize = BUCKETS + 256;
pub(crate) const ENTRY_SIZE: i32 = 16;

/// By mode, entries of two words: a key, and the code.
pub(crate) struct LookupTable {
    region: Region,
    not_found: [CodeAddr; 2],
    len: AtomicU32,
}

/// A key, its address and this add up to zero. So only one senseless address matches an empty entry.
pub(crate) const KEY_BIAS: i32 = 0x5a3c_96e1;

fn key_of(pc: GuestAddr) -> u64 {
    (pc + KEY_BIAS as u64).0.wrapping_neg()
}

/// The twin of the `crc32` in emitted lookups.
fn hash(pc: GuestAddr) -> usize {
    // SAFETY: the engine refuses to start on a processor without SSE 4.2.
    unsafe { std::arch::x86_64::_mm_crc32_u64(0, pc.0) as usize % BUCKETS }
}

impl LookupTable {
    pub fn new(not_found: [CodeAddr; 2]) -> io::Result<Self> {
        let region = Region::new((2 * ENTRIES * ENTRY_SIZE as usize) as u64)?;
        let table = Self { region, not_found, len: AtomicU32::new(0) };
        table.clear();
        Ok(table)
    }

    fn entries(&self, mode: Mode) -> &[[AtomicU64; 2]] {
        &self.region.words().as_chunks().0[mode as usize * ENTRIES..][..ENTRIES]
    }

    pub fn base(&self, mode: Mode) -> u64 {
        self.entries(mode).as_ptr() as u64
    }

    /// The address of an entry whose code exits to the engine.
    pub fn fallback(&self, mode: Mode) -> u64 {
        self.entries(mode)[ENTRIES - 1].as_ptr() as u64
    }

    /// Every other thread must be stopped.
    pub fn clear(&self) {
        self.region.discard(self.region.start(), self.region.end());
        self.len.store(0, Relaxed);
        for mode in [Mode::Observed, Mode::Quiet] {
            self.entries(mode)[ENTRIES - 1][1].store(self.not_found[mode as usize].0, Relaxed);
        }
    }

    pub fn is_crowded(&self) -> bool {
        self.len.load(Relaxed) as usize > BUCKETS / 2
    }

    /// The entry that holds `pc`, or else the empty one where it would go.
    #[inline]
    fn entry(&self, pc: GuestAddr, mode: Mode) -> Option<(&[AtomicU64; 2], bool)> {
        let start = hash(pc);
        self.entries(mode)[start..start + PROBES].iter().find_map(|entry| match entry[0].load(Acquire) {
            0 => Some((entry, false)),
            key => (key == key_of(pc)).then_some((entry, true)),
        })
    }

    #[inline]
    pub fn get(&self, pc: GuestAddr, mode: Mode) -> Option<CodeAddr> {
        let (entry, present) = self.entry(pc, mode)?;
        Some(CodeAddr(entry[1].load(Relaxed)))
            .filter(|&code| present && code != self.not_found[mode as usize])
    }

    /// The caller holds the cache's lock.
    pub fn insert(&self, pc: GuestAddr, mode: Mode, code: CodeAddr) {
        if let Some((entry, present)) = self.entry(pc, mode) {
            entry[1].store(code.0, Relaxed);
            entry[0].store(key_of(pc), Release);
            self.len.fetch_add(u32::from(!present), Relaxed);
        }
    }

    /// The caller holds the cache's lock.
    pub fn remove(&self, pc: GuestAddr, mode: Mode) {
        if let Some((entry, true)) = self.entry(pc, mode) {
            entry[1].store(self.not_found[mode as usize].0, Relaxed);
        }
    }
}
