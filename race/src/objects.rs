//! The caller's state for each synchronisation object, found from its address through shadow memory.
//!
//! Invariant: entries are never freed, only reused, so a search takes no lock. One that a change
//! overtakes can miss, and is then made again under the lock.

use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::sync::{Mutex, OnceLock};

use crate::shadow::{Chunk, HAS_OBJECTS, SPAN};
use crate::{Races, lock};

const FIRST_SLAB: u32 = 64;
/// A granule has at most one object for each of its bytes.
const LONGEST_CHAIN: usize = 8;

struct Entry<T> {
    address: AtomicU64,
    /// The next object of the same granule, or zero.
    next: AtomicU32,
    value: Mutex<Option<T>>,
}

#[derive(Default)]
struct Spare {
    freed: Vec<u32>,
    made: u32,
}

pub struct Objects<T> {
    /// Each twice the size of the one before. Entries are numbered from [`FIRST_SLAB`].
    slabs: [OnceLock<Box<[Entry<T>]>>; 26],
    spare: Mutex<Spare>,
}

impl<T> Default for Objects<T> {
    fn default() -> Self {
        Self { slabs: std::array::from_fn(|_| OnceLock::new()), spare: Mutex::default() }
    }
}

impl<T> Objects<T> {
    #[inline]
    fn entry(&self, number: u32) -> &Entry<T> {
        let size = 1 << number.ilog2();
        let empty =
            |_| Entry { address: AtomicU64::new(0), next: AtomicU32::new(0), value: Mutex::new(None) };
        let slab =
            self.slabs[(size / FIRST_SLAB).ilog2() as usize].get_or_init(|| (0..size).map(empty).collect());
        &slab[(number - size) as usize]
    }

    #[inline]
    fn chain<'a>(&'a self, head: &'a AtomicU32) -> impl Iterator<Item = &'a Entry<T>> {
        let follow = move |link: &AtomicU32| {
            Some(link.load(Acquire)).filter(|&next| next != 0).map(|next| self.entry(next))
        };
        std::iter::successors(follow(head), move |entry| follow(&entry.next)).take(LONGEST_CHAIN)
    }

    /// Runs `work` on the object at `address`, which it may make or replace. `None` if there can be no
    /// object at that address.
    #[inline]
    pub fn with<R>(&self, races: &Races, address: u64, work: impl FnOnce(&mut Option<T>) -> R) -> Option<R> {
        let chunk = races.shadow.chunk(address)?;
        let at_address = |entry: &&Entry<T>| entry.address.load(Relaxed) == address;
        let mut found = self.chain(chunk.objects(address)).find(at_address);
        loop {
            let entry = found.take().unwrap_or_else(|| self.find_or_add(chunk, address));
            let mut value = lock(&entry.value);
            if at_address(&entry) {
                return Some(work(&mut value));
            }
        }
    }

    #[inline(never)]
    fn find_or_add<'a>(&'a self, chunk: &'a Chunk, address: u64) -> &'a Entry<T> {
        let (mut spare, head) = (lock(&self.spare), chunk.objects(address));
        self.chain(head).find(|entry| entry.address.load(Relaxed) == address).unwrap_or_else(|| {
            let number = spare.freed.pop().unwrap_or_else(|| {
                spare.made += 1;
                FIRST_SLAB + spare.made - 1
            });
            let entry = self.entry(number);
            entry.address.store(address, Relaxed);
            entry.next.store(head.load(Relaxed), Relaxed);
            head.store(number, Release);
            chunk.raise_flag(address, HAS_OBJECTS);
            entry
        })
    }

    /// Visits the objects that start in `range`.
    #[inline]
    pub fn each(&self, races: &Races, range: Range<u64>, mut visit: impl FnMut(u64, &mut T)) {
        for (chunk, piece) in races.shadow.existing(range.clone()) {
            for granule in chunk.flagged(piece, HAS_OBJECTS).flat_map(granules) {
                for entry in self.chain(chunk.objects(granule)) {
                    if range.contains(&entry.address.load(Relaxed))
                        && let Some(value) = &mut *lock(&entry.value)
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
                        && let Some((address, value)) = self.unlink(head, &range)
                    {
                        value.into_iter().for_each(|value| removed(address, value));
                    }
                }
            }
        }
    }

    #[inline(never)]
    fn unlink(&self, head: &AtomicU32, range: &Range<u64>) -> Option<(u64, Option<T>)> {
        let (mut spare, mut link) = (lock(&self.spare), head);
        loop {
            let number = Some(link.load(Relaxed)).filter(|&number| number != 0)?;
            let entry = self.entry(number);
            if range.contains(&entry.address.load(Relaxed)) {
                let mut value = lock(&entry.value);
                link.store(entry.next.load(Relaxed), Release);
                spare.freed.push(number);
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
