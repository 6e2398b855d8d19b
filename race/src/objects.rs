//! The caller's state for each synchronisation object, found from its address through shadow memory.
//!
//! Invariant: entries are never freed, only reused, so a search takes no lock. One that a change
//! overtakes can miss, and is then made again under the lock.

use std::io;
use std::mem::offset_of;
use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use spin::mutex::SpinMutexGuard;

use crate::lease::{Leasable, Lease};
use crate::mapping::Slab;
use crate::shadow::{HAS_OBJECTS, SPAN};
use crate::{Access, Races, Thread};

const MOST_OBJECTS: usize = 1 << 29;
/// A granule has at most one object for each of its bytes.
const LONGEST_CHAIN: usize = 8;

/// Held for a few instructions, so unlocking should cost no atomic instruction of its own.
type BriefLock<T> = spin::mutex::SpinMutex<T, spin::Yield>;

/// A search and a leased operation read the first three fields, which so share a cache line.
#[repr(C, align(64))]
struct Entry<T> {
    address: AtomicU64,
    /// The next object of the same granule, or zero.
    next: AtomicU32,
    lease: Lease,
    value: BriefLock<Option<T>>,
}

impl<T: Leasable> Entry<T> {
    #[inline(always)]
    fn lock(&self, races: &Races) -> SpinMutexGuard<'_, Option<T>> {
        let mut value = self.value.lock();
        self.lease.take_back(races.serial, &mut value);
        value
    }
}

/// Where emitted code finds an entry's parts.
#[derive(Clone, Copy)]
pub struct Layout {
    /// Of the entry that would have the number zero.
    pub(crate) base: u64,
    pub(crate) size: i32,
    pub(crate) address: i32,
    pub(crate) next: i32,
    pub(crate) lease: i32,
}

pub struct Objects<T> {
    /// Numbered from one.
    entries: Slab<Entry<T>>,
    /// The lock is held over every change to a chain.
    freed: BriefLock<Vec<u32>>,
}

impl<T: Leasable> Objects<T> {
    pub fn new() -> io::Result<Self> {
        Ok(Self { entries: Slab::new(MOST_OBJECTS)?, freed: BriefLock::new(Vec::new()) })
    }

    pub fn layout(&self) -> Layout {
        Layout {
            base: self.entries.address() - size_of::<Entry<T>>() as u64,
            size: size_of::<Entry<T>>() as i32,
            address: offset_of!(Entry<T>, address) as i32,
            next: offset_of!(Entry<T>, next) as i32,
            lease: offset_of!(Entry<T>, lease) as i32,
        }
    }

    /// The thread's latest atomic load, if another thread may have released to it since its event.
    #[inline]
    pub fn take_unsure_load(&self, thread: &Thread) -> Option<Access> {
        let (load, lease) = thread.take_unsure_load();
        let entry =
            self.entries.get(lease.wrapping_sub(self.entries.address()) as usize / size_of::<Entry<T>>());
        (!entry.is_some_and(|entry| entry.lease.is_held_by(thread))).then_some(load)
    }

    #[inline(always)]
    fn entry(&self, number: u32) -> Option<&Entry<T>> {
        self.entries.get(number.wrapping_sub(1) as usize)
    }

    #[inline(always)]
    fn chain(&self, head: &AtomicU32) -> impl Iterator<Item = &Entry<T>> + use<'_, T> {
        let mut next = head.load(Acquire);
        (0..LONGEST_CHAIN)
            .map_while(move |_| self.entry(next).inspect(|entry| next = entry.next.load(Acquire)))
    }

    /// Runs `work` on the object at `address`, which it may make or replace. `None` if there can be no
    /// object at that address.
    #[inline(always)]
    pub fn with<R>(&self, races: &Races, address: u64, work: impl FnOnce(&mut Option<T>) -> R) -> Option<R> {
        self.with_lease(
            races,
            address,
            #[inline(always)]
            |value, _| work(value),
        )
    }

    #[inline(always)]
    pub fn with_lease<R>(
        &self,
        races: &Races,
        address: u64,
        work: impl FnOnce(&mut Option<T>, &Lease) -> R,
    ) -> Option<R> {
        let chunk = races.shadow.chunk(address)?;
        let at_address = |entry: &&Entry<T>| entry.address.load(Relaxed) == address;
        let mut found = self.chain(chunk.objects(address)).find(at_address);
        loop {
            let entry = found.take().or_else(|| self.find_or_add(races, address))?;
            let mut value = entry.lock(races);
            if at_address(&entry) {
                return Some(work(&mut value, &entry.lease));
            }
        }
    }

    #[inline(never)]
    fn find_or_add(&self, races: &Races, address: u64) -> Option<&Entry<T>> {
        let chunk = races.shadow.chunk(address)?;
        let (mut freed, head) = (self.freed.lock(), chunk.objects(address));
        self.chain(head).find(|entry| entry.address.load(Relaxed) == address).or_else(|| {
            let blank = || Entry {
                address: AtomicU64::new(0),
                next: AtomicU32::new(0),
                lease: Lease::default(),
                value: BriefLock::new(None),
            };
            let number = freed.pop().or_else(|| Some(self.entries.push(blank())? as u32 + 1))?;
            let entry = self.entry(number)?;
            entry.address.store(address, Relaxed);
            entry.next.store(head.load(Relaxed), Relaxed);
            head.store(number, Release);
            chunk.raise_flag(address, HAS_OBJECTS);
            Some(entry)
        })
    }

    /// Visits the objects that start in `range`.
    #[inline]
    pub fn each(&self, races: &Races, range: Range<u64>, mut visit: impl FnMut(u64, &mut T)) {
        for (chunk, piece) in races.shadow.existing(range.clone()) {
            for granule in chunk.flagged(piece, HAS_OBJECTS).flat_map(granules) {
                for entry in self.chain(chunk.objects(granule)) {
                    if range.contains(&entry.address.load(Relaxed))
                        && let Some(value) = &mut *entry.lock(races)
                    {
                        visit(entry.address.load(Relaxed), value);
                    }
                }
            }
        }
    }

    /// Removes the objects that start in `range`, and hands them over.
    #[inline]
    pub fn remove(&self, races: &Races, range: Range<u64>, mut removed: impl FnMut(u64, T)) {
        for (chunk, piece) in races.shadow.existing(range.clone()) {
            for part in chunk.flagged(piece, HAS_OBJECTS) {
                if part.end - part.start == SPAN {
                    chunk.flags(part.start).fetch_and(!HAS_OBJECTS, Relaxed);
                }
                for head in granules(part).map(|granule| chunk.objects(granule)) {
                    while head.load(Relaxed) != 0
                        && let Some((address, value)) = self.unlink(races, head, &range)
                    {
                        value.into_iter().for_each(|value| removed(address, value));
                    }
                }
            }
        }
    }

    #[inline(never)]
    fn unlink(&self, races: &Races, head: &AtomicU32, range: &Range<u64>) -> Option<(u64, Option<T>)> {
        let (mut freed, mut link) = (self.freed.lock(), head);
        loop {
            let number = link.load(Relaxed);
            let entry = self.entry(number)?;
            if range.contains(&entry.address.load(Relaxed)) {
                let mut value = entry.lock(races);
                link.store(entry.next.load(Relaxed), Release);
                freed.push(number);
                return Some((entry.address.swap(u64::MAX, Relaxed), value.take()));
            }
            link = &entry.next;
        }
    }
}

#[inline]
fn granules(range: Range<u64>) -> impl Iterator<Item = u64> {
    (range.start / 8..range.end.div_ceil(8)).map(|granule| granule * 8)
}
