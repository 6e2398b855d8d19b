//! The caller's state for each synchronisation object, found from its address through shadow memory.
//!
//! A granule's head is the number of its one object, or of a *fan* with a number for each of its bytes.
//!
//! Invariant: entries and fans are never freed, only reused, so a search takes no lock. One that a change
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
/// In a head, says that the rest is the index of a fan.
pub(crate) const FAN_BIT: u32 = 31;

type Fan = [AtomicU32; 8];

/// Held for a few instructions, so unlocking should cost no atomic instruction of its own.
type BriefLock<T> = spin::mutex::SpinMutex<T, spin::Yield>;

/// A search and a leased operation read the first two fields, which so share a cache line.
#[repr(C, align(64))]
struct Entry<T> {
    address: AtomicU64,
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
    pub(crate) fans: u64,
    pub(crate) lease: i32,
}

pub struct Objects<T> {
    /// Numbered from one.
    entries: Slab<Entry<T>>,
    fans: Slab<Fan>,
    /// The lock is held over every change to a head or a fan.
    spare: BriefLock<Spare>,
}

#[derive(Default)]
struct Spare {
    entries: Vec<u32>,
    fans: Vec<u32>,
}

impl<T: Leasable> Objects<T> {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            entries: Slab::new(MOST_OBJECTS)?,
            fans: Slab::new(MOST_OBJECTS / 2)?,
            spare: BriefLock::default(),
        })
    }

    pub fn layout(&self) -> Layout {
        Layout {
            base: self.entries.address() - size_of::<Entry<T>>() as u64,
            size: size_of::<Entry<T>>() as i32,
            address: offset_of!(Entry<T>, address) as i32,
            fans: self.fans.address(),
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
    fn fan(&self, head: u32) -> Option<&Fan> {
        self.fans.get(head.checked_sub(1 << FAN_BIT)? as usize)
    }

    /// The words that may hold the numbers of a granule's objects.
    #[inline(always)]
    fn links<'a>(&'a self, head: &'a AtomicU32) -> &'a [AtomicU32] {
        self.fan(head.load(Acquire)).map_or(std::slice::from_ref(head), |fan| fan)
    }

    #[inline(always)]
    fn find(&self, head: &AtomicU32, address: u64) -> Option<&Entry<T>> {
        let head = head.load(Acquire);
        let number = self.fan(head).map_or(head, |fan| fan[address as usize % 8].load(Acquire));
        self.entry(number).filter(|entry| entry.address.load(Relaxed) == address)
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
        let mut found = self.find(chunk.objects(address), address);
        loop {
            let entry = found.take().or_else(|| self.find_or_add(races, address))?;
            let mut value = entry.lock(races);
            if entry.address.load(Relaxed) == address {
                return Some(work(&mut value, &entry.lease));
            }
        }
    }

    #[inline(never)]
    fn find_or_add(&self, races: &Races, address: u64) -> Option<&Entry<T>> {
        let chunk = races.shadow.chunk(address)?;
        let (mut spare, head) = (self.spare.lock(), chunk.objects(address));
        if let Some(found) = self.find(head, address) {
            return Some(found);
        }
        if let Some(neighbour) = self.entry(head.load(Relaxed)) {
            let fan =
                spare.fans.pop().or_else(|| Some(self.fans.push(Fan::default())? as u32 | 1 << FAN_BIT))?;
            self.fan(fan)?[neighbour.address.load(Relaxed) as usize % 8].store(head.load(Relaxed), Release);
            head.store(fan, Release);
        }
        let number = spare.entries.pop().or_else(|| self.add_entry())?;
        let (entry, links) = (self.entry(number)?, self.links(head));
        entry.address.store(address, Relaxed);
        links[address as usize % links.len()].store(number, Release);
        chunk.raise_flag(address, HAS_OBJECTS);
        Some(entry)
    }

    #[cold]
    fn add_entry(&self) -> Option<u32> {
        let blank =
            Entry { address: AtomicU64::new(0), lease: Lease::default(), value: BriefLock::new(None) };
        Some(self.entries.push(blank)? as u32 + 1)
    }

    /// Visits the objects that start in `range`.
    #[inline]
    pub fn each(&self, races: &Races, range: Range<u64>, mut visit: impl FnMut(u64, &mut T)) {
        for (chunk, piece) in races.shadow.existing(range.clone()) {
            for granule in chunk.flagged(piece, HAS_OBJECTS).flat_map(granules) {
                let links = self.links(chunk.objects(granule));
                for entry in links.iter().filter_map(|link| self.entry(link.load(Acquire))) {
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
                    if head.load(Relaxed) != 0 {
                        self.remove_from(races, head, &range, &mut removed);
                    }
                }
            }
        }
    }

    #[inline(never)]
    fn remove_from(
        &self,
        races: &Races,
        head: &AtomicU32,
        range: &Range<u64>,
        removed: &mut impl FnMut(u64, T),
    ) {
        let mut from = 0;
        loop {
            let (mut spare, links) = (self.spare.lock(), self.links(head));
            let in_range = |(index, link): (usize, &AtomicU32)| {
                Some((
                    index,
                    self.entry(link.load(Relaxed))
                        .filter(|entry| range.contains(&entry.address.load(Relaxed)))?,
                ))
            };
            let Some((index, entry)) = links.iter().enumerate().skip(from).find_map(in_range) else { return };
            let mut value = entry.lock(races);
            spare.entries.push(links[index].load(Relaxed));
            links[index].store(0, Release);
            let is_last = links.iter().all(|link| link.load(Relaxed) == 0);
            if is_last && links.len() > 1 {
                spare.fans.push(head.load(Relaxed));
                head.store(0, Release);
            }
            let (address, taken) = (entry.address.load(Relaxed), value.take());
            entry.address.store(u64::MAX, Relaxed);
            drop((value, spare));
            if let Some(taken) = taken {
                removed(address, taken);
            }
            if is_last {
                return;
            }
            from = index + 1;
        }
    }
}

#[inline]
fn granules(range: Range<u64>) -> impl Iterator<Item = u64> {
    (range.start / 8..range.end.div_ceil(8)).map(|granule| granule * 8)
}
