//! Records that do not fit in a cell: a third reader, or bytes that were touched at different times.
//!
//! Invariant: a set never changes, so cells share it and threads read it with no lock. Equal sets are
//! usually one, and the garbage is copied away while every thread is stopped.

use std::cell::Cell;
use std::io;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};

use crate::mapping::Mapping;
use crate::record::{Epoch, Kind, Record, Special};
use crate::shadow::Shadow;
use crate::update::Records;

/// The words in each of the two spaces that collection copies between.
const SPACE: u64 = 1 << 31;
const RECENT: usize = 1 << 11;
/// A space this small keeps its pages between uses.
const KEPT: u64 = 1 << 19;

/// The words that a thread takes at a time.
const ROOM: u64 = 256;

/// Where one thread makes its next sets, so that cores share no counter and no cache line. A collection voids it.
#[derive(Default)]
pub(crate) struct Room {
    next: Cell<u64>,
    end: Cell<u64>,
}

pub(crate) struct Sets {
    /// A set is its length and then its records, in order. After the spaces: recent hashes and handles.
    memory: Mapping,
    next: AtomicU64,
    /// Collect when `next` gets here.
    threshold: AtomicU64,
    least_words: u64,
    wants_collection: AtomicBool,
}

impl Sets {
    pub fn new(least_words: u64) -> io::Result<Self> {
        let memory = Mapping::new((2 * SPACE as usize + 2 * RECENT) * 8)?;
        let threshold = AtomicU64::new(least_words);
        Ok(Self {
            memory,
            next: AtomicU64::new(1),
            threshold,
            least_words,
            wants_collection: AtomicBool::new(false),
        })
    }

    #[inline]
    pub fn wants_collection(&self) -> bool {
        self.wants_collection.load(Relaxed)
    }

    pub fn bytes(&self) -> u64 {
        self.next.load(Relaxed) % SPACE * 8
    }

    #[inline]
    fn recent(&self) -> &[[AtomicU64; 2]] {
        self.memory.slice(2 * SPACE as usize * 8, RECENT)
    }

    #[inline]
    pub fn records(&self, handle: Record) -> impl ExactSizeIterator<Item = Record> + Clone {
        self.words(handle).iter().map(|word| Record(word.load(Relaxed)))
    }

    /// The bytes that a set has in `epoch`.
    #[inline]
    pub fn bytes_in(&self, handle: Record, epoch: Epoch) -> u8 {
        let words = self.words(handle);
        let from = words.partition_point(|word| Record(word.load(Relaxed)).epoch() < epoch);
        let later = words[from..].iter().map(|word| Record(word.load(Relaxed)));
        later.take_while(|record| record.epoch() == epoch).fold(0, |bytes, record| bytes | record.bytes())
    }

    #[inline(always)]
    fn words(&self, handle: Record) -> &[AtomicU64] {
        let words = self.memory.slice::<AtomicU64>(0, 2 * SPACE as usize);
        let set = words.get(handle.set_offset() as usize..).and_then(|from| {
            let (len, rest) = from.split_first()?;
            rest.get(..len.load(Relaxed) as usize)
        });
        set.unwrap_or_default()
    }

    #[inline(always)]
    pub fn copy(&self, handle: Record, to: &mut Records) {
        let records = self.records(handle);
        if records.len() <= to.inline_size() {
            *to = Records::from_buf_and_len(Default::default(), records.len());
            to.iter_mut().zip(records).for_each(|(place, record)| *place = record);
        } else {
            *to = records.collect::<Vec<_>>().into();
        }
    }

    /// The handle of a set of these records, which are in order, that other cells may have too.
    #[inline]
    pub fn intern(&self, room: Option<&Room>, records: &[Record]) -> Record {
        let sum = records.iter().fold(0, |sum: u64, record| sum.rotate_left(11).wrapping_add(record.0));
        let hash = (sum ^ sum >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let [recent_hash, recent] = &self.recent()[(hash >> (64 - RECENT.ilog2())) as usize];
        // The hash spares a look at a set that has long left the processor's caches.
        if recent_hash.load(Relaxed) == hash {
            let candidate = Record(recent.load(Acquire));
            if candidate.is(Special::Set) && self.records(candidate).eq(records.iter().copied()) {
                return candidate;
            }
        }
        let handle = self.add(room, records.iter().copied());
        recent.store(handle.0, Release);
        recent_hash.store(hash, Relaxed);
        handle
    }

    /// The handle of a new set of these records, which are in order.
    #[inline]
    pub fn add(&self, room: Option<&Room>, records: impl ExactSizeIterator<Item = Record>) -> Record {
        let (len, needed) = (records.len(), records.len() as u64 + 1);
        let offset = match room {
            Some(Room { next, end }) => {
                if next.get() + needed > end.get() {
                    let words = needed.max(ROOM.min(self.least_words));
                    next.set(self.reserve(words));
                    end.set(next.get() + words);
                }
                next.replace(next.get() + needed)
            }
            None => self.reserve(needed),
        };
        let (words, mut bytes) = (self.memory.slice::<AtomicU64>(offset as usize * 8, len + 1), 0);
        words[0].store(len as u64, Relaxed);
        for (word, record) in words[1..].iter().zip(records) {
            word.store(record.0, Relaxed);
            bytes |= record.bytes();
        }
        Record::set(offset, bytes)
    }

    #[inline]
    fn reserve(&self, words: u64) -> u64 {
        let offset = self.next.fetch_add(words, Relaxed);
        if offset > self.threshold.load(Relaxed) {
            self.wants_collection.store(true, Relaxed);
        }
        offset
    }

    /// Moves the sets that cells still use to the other space, and frees this one.
    pub fn collect(&self, shadow: &Shadow) {
        let old = self.next.load(Relaxed) / SPACE * SPACE;
        let (new, mut scanned) = (SPACE - old, 0);
        self.begin_at(new);
        shadow.each_cell_with_sets(|cell| {
            scanned += 1;
            if !cell.first(Kind::Read).more() && !cell.first(Kind::Write).more() {
                return false;
            }
            [Kind::Read, Kind::Write].into_iter().fold(false, |any, kind| {
                let [first, second] = cell.pair(kind);
                if second.is_collectable() {
                    cell.set_pair(kind, [first, self.forward(second)]);
                }
                any | second.is_collectable()
            })
        });
        // The next collection waits until it can be paid for by the sets made meanwhile.
        let live = self.next.load(Relaxed) - new;
        let next = live + self.least_words.max(live).max(scanned * 2);
        self.threshold.store(new + next, Relaxed);
        self.wants_collection.store(false, Relaxed);
        let kept = if next <= KEPT { KEPT } else { 0 };
        self.memory.discard((old + kept) as usize * 8..(old + SPACE) as usize * 8);
    }

    /// Copies a set to the new space, once. Its old length word then holds its new handle.
    fn forward(&self, handle: Record) -> Record {
        let header = &self.memory.slice::<AtomicU64>(handle.set_offset() as usize * 8, 1)[0];
        let moved = Record(header.load(Relaxed));
        if moved.bytes() != 0 {
            return moved;
        }
        let moved = self.add(None, self.records(handle));
        header.store(moved.0, Relaxed);
        moved
    }

    /// No cell may hold a set.
    pub fn clear(&self) {
        self.memory.discard(0..2 * SPACE as usize * 8);
        self.begin_at(0);
        self.threshold.store(self.least_words, Relaxed);
        self.wants_collection.store(false, Relaxed);
    }

    fn begin_at(&self, offset: u64) {
        // The first word of all is the length of `Record::EVERYONE`.
        self.next.store(offset + 1, Relaxed);
        self.recent().iter().for_each(|[_, recent]| recent.store(0, Relaxed));
    }
}
