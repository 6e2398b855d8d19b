//! Where the records of each address are.
//!
//! Memory is shadowed in chunks of 1 GiB, reserved on first use and found through a table, so no
//! address is off limits. A chunk has several planes, and a page of one costs nothing until touched.
//!
//! Invariant: a word of the second plane means something only while its first record says "more".

use std::io;
use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64, AtomicUsize};
use std::sync::{Mutex, OnceLock};

use crate::lock;
use crate::mapping::{Mapping, PAGE};
use crate::record::{Kind, Record, Special};

pub(crate) const CHUNK_BITS: u32 = 30;
pub(crate) const CHUNKS: usize = 1 << (47 - CHUNK_BITS);
const CHUNK: usize = 1 << CHUNK_BITS;
/// Shadow for 16 TiB that the guest has touched.
const MOST_CHUNKS: usize = 1 << 14;
const GROUP: usize = 64;

/// The guest bytes that one page of cells, and one byte of flags, stand for.
pub(crate) const SPAN: u64 = PAGE as u64 / 2;

// The planes, as offsets in a chunk's mapping.
const SECOND: usize = 0;
const FIRST: usize = SECOND + 2 * CHUNK;
const OBJECTS: usize = FIRST + 2 * CHUNK;
const NOTES: usize = OBJECTS + CHUNK / 2;
const FLAGS: usize = NOTES + CHUNK / 2;
const END: usize = FLAGS + CHUNK / SPAN as usize;

/// From a first record to its second.
pub(crate) const TO_SECOND: i32 = (SECOND as i64 - FIRST as i64) as i32;

const HAS_SETS: u8 = 1;
pub(crate) const HAS_OBJECTS: u8 = 2;

/// Of a kind's record within a cell.
pub(crate) fn position(kind: Kind) -> usize {
    usize::from(kind == Kind::Read)
}

/// The records of one granule.
#[derive(Clone, Copy)]
pub(crate) struct Cell<'a> {
    chunk: &'a Chunk,
    first: &'a [AtomicU64; 2],
    pub granule: u64,
}

impl Cell<'_> {
    #[inline]
    pub fn first(&self, kind: Kind) -> Record {
        Record(self.first[position(kind)].load(Acquire))
    }

    #[inline]
    pub fn set_first(&self, kind: Kind, record: Record) {
        self.first[position(kind)].store(record.0, Release);
    }

    fn second_word(&self, kind: Kind) -> &AtomicU64 {
        &self.chunk.planes.slice::<AtomicU64>(SECOND + offset(self.granule) * 2, 2)[position(kind)]
    }

    /// The first record, and the second or else an empty one.
    #[inline]
    pub fn pair(&self, kind: Kind) -> [Record; 2] {
        let first = self.first(kind);
        [first, if first.more() { Record(self.second_word(kind).load(Acquire)) } else { Record::EMPTY }]
    }

    #[inline]
    pub fn set_pair(&self, kind: Kind, [first, second]: [Record; 2]) {
        if second != Record::EMPTY {
            self.second_word(kind).store(second.0, Release);
        }
        if second.is(Special::Set) && self.chunk.raise_flag(self.granule, HAS_SETS) {
            lock(&self.chunk.spans_with_sets).push(self.granule / SPAN * SPAN);
        }
        self.set_first(kind, first.with_more(second != Record::EMPTY));
    }
}

#[inline]
fn offset(address: u64) -> usize {
    address as usize % CHUNK
}

pub(crate) struct Chunk {
    planes: Mapping,
    /// The spans whose flag says that they may have sets.
    spans_with_sets: Mutex<Vec<u64>>,
}

impl Chunk {
    /// The cells of the granules that `range`, which is in this chunk, overlaps.
    #[inline]
    pub fn cells(&self, range: Range<u64>) -> impl Iterator<Item = Cell<'_>> {
        let start = range.start & !7;
        let cells = self.planes.slice(FIRST + offset(start) * 2, (range.end - start).div_ceil(8) as usize);
        cells.iter().enumerate().map(move |(index, first)| Cell {
            chunk: self,
            first,
            granule: start + index as u64 * 8,
        })
    }

    #[inline]
    pub fn objects(&self, address: u64) -> &AtomicU32 {
        &self.planes.slice(OBJECTS + offset(address) / 8 * 4, 1)[0]
    }

    #[inline]
    pub fn note(&self, address: u64) -> &AtomicU64 {
        &self.planes.slice(NOTES + offset(address) / 16 * 8, 1)[0]
    }

    #[inline]
    pub fn flags(&self, address: u64) -> &AtomicU8 {
        &self.planes.slice(FLAGS + offset(address) / SPAN as usize, 1)[0]
    }

    /// Returns whether it was down.
    #[inline]
    pub fn raise_flag(&self, address: u64, flag: u8) -> bool {
        self.flags(address).load(Relaxed) & flag == 0
            && self.flags(address).fetch_or(flag, Relaxed) & flag == 0
    }

    /// Visits the cells of each span that may have sets. `visit` says whether it still does.
    pub fn retain_spans_with_sets(&self, mut visit: impl FnMut(&mut dyn Iterator<Item = Cell>) -> bool) {
        let mut spans = std::mem::take(&mut *lock(&self.spans_with_sets));
        spans.retain(|&span| {
            let any = visit(&mut self.cells(span..span + SPAN));
            self.flags(span).fetch_and(if any { u8::MAX } else { !HAS_SETS }, Relaxed);
            any
        });
        *lock(&self.spans_with_sets) = spans;
    }

    /// The parts of `range`, a span or less each, in which `flag` is raised.
    #[inline]
    pub fn flagged(&self, range: Range<u64>, flag: u8) -> impl Iterator<Item = Range<u64>> {
        let spans = (range.start / SPAN..range.end.div_ceil(SPAN)).map(|span| span * SPAN);
        let raised = spans.filter(move |&span| self.flags(span).load(Relaxed) & flag != 0);
        raised.map(move |span| span.max(range.start)..(span + SPAN).min(range.end))
    }

    /// A plane's bytes for whole spans.
    fn pages(plane: usize, spans: &Range<u64>) -> Range<usize> {
        let start = plane + offset(spans.start) * 2;
        start..start + (spans.end - spans.start) as usize * 2
    }

    /// Splits whole spans into runs, and says of each whether its cells are in memory.
    pub fn residence(&self, spans: Range<u64>, mut visit: impl FnMut(Range<u64>, bool)) {
        let pages = Self::pages(FIRST, &spans);
        let guest = |at: usize| spans.start + (at - pages.start) as u64 / 2;
        self.planes
            .residence(pages.clone(), |run, resident| visit(guest(run.start)..guest(run.end), resident));
    }

    /// Empties the cells of whole spans, and gives back their memory.
    pub fn discard(&self, spans: Range<u64>) {
        self.planes.discard(Self::pages(FIRST, &spans));
        self.planes.discard(Self::pages(SECOND, &spans));
    }

    /// Zeroes the notes of a range.
    pub fn discard_notes(&self, range: Range<u64>) {
        let start = NOTES + offset(range.start) / 16 * 8;
        let bytes = start..start + (range.end - range.start) as usize / 16 * 8;
        let inner = bytes.start.next_multiple_of(PAGE).min(bytes.end);
        let inner = inner..(bytes.end / PAGE * PAGE).max(inner);
        for edge in [bytes.start..inner.start, inner.end..bytes.end] {
            let notes = self.planes.slice::<AtomicU64>(edge.start, edge.len() / 8);
            notes.iter().filter(|note| note.load(Relaxed) != 0).for_each(|note| note.store(0, Relaxed));
        }
        if !inner.is_empty() {
            self.planes.discard(inner);
        }
    }

    pub fn use_huge_pages(&self, spans: Range<u64>, wanted: bool) {
        self.planes.use_huge_pages(Self::pages(FIRST, &spans), wanted);
    }
}

pub(crate) struct Shadow {
    /// For emitted code, by chunk: the address of the cell of granule `g`, less `2 * g`. Zero if absent.
    /// Then the byte masks of [`crate::emit`]. Then, for Rust, one more than each chunk's number.
    table: Mapping,
    chunks: Box<[OnceLock<Box<[OnceLock<(u64, Chunk)>; GROUP]>>]>,
    count: Mutex<usize>,
    failures: AtomicUsize,
}

const MASKS: usize = CHUNKS * 8;
const MASK_WORDS: usize = 2048;
const NUMBERS: usize = MASKS + MASK_WORDS * 8;

impl Shadow {
    pub fn new() -> io::Result<Self> {
        let chunks = (0..MOST_CHUNKS / GROUP).map(|_| OnceLock::new()).collect();
        Ok(Self {
            table: Mapping::low(NUMBERS + CHUNKS * 4)?,
            chunks,
            count: Mutex::new(0),
            failures: AtomicUsize::new(0),
        })
    }

    pub fn table_address(&self) -> u64 {
        self.table.address()
    }

    pub fn masks(&self) -> &[AtomicU64] {
        self.table.slice(MASKS, MASK_WORDS)
    }

    fn numbers(&self) -> &[AtomicU32] {
        self.table.slice(NUMBERS, CHUNKS)
    }

    #[inline]
    fn numbered(&self, number: usize) -> Option<&(u64, Chunk)> {
        self.chunks.get(number / GROUP)?.get()?[number % GROUP].get()
    }

    #[inline]
    pub fn existing_chunk(&self, address: u64) -> Option<&Chunk> {
        let number = self.numbers().get((address >> CHUNK_BITS) as usize)?.load(Acquire).checked_sub(1)?;
        self.numbered(number as usize).map(|(_, chunk)| chunk)
    }

    #[inline]
    pub fn existing_cell(&self, address: u64) -> Option<Cell<'_>> {
        self.existing_chunk(address)?.cells(address..address + 1).next()
    }

    /// `None` for an address that no program can use.
    #[inline]
    pub fn chunk(&self, address: u64) -> Option<&Chunk> {
        self.existing_chunk(address).or_else(|| self.reserve(address))
    }

    #[cold]
    fn reserve(&self, address: u64) -> Option<&Chunk> {
        let index = (address >> CHUNK_BITS) as usize;
        let mut count = lock(&self.count);
        if self.numbers().get(index)?.load(Relaxed) == 0 {
            let Some((group, mapping)) = self.chunks.get(*count / GROUP).zip(Mapping::new(END).ok()) else {
                self.failures.fetch_add(1, Relaxed);
                return None;
            };
            let start = (index as u64) << CHUNK_BITS;
            let base = (mapping.address() + FIRST as u64).wrapping_sub(start * 2);
            let group = group.get_or_init(|| Box::new(std::array::from_fn(|_| OnceLock::new())));
            group[*count % GROUP]
                .get_or_init(|| (start, Chunk { planes: mapping, spans_with_sets: Mutex::default() }));
            *count += 1;
            self.numbers()[index].store(*count as u32, Release);
            self.table.slice::<AtomicU64>(0, CHUNKS)[index].store(base, Release);
        }
        self.existing_chunk(address)
    }

    pub fn take_failures(&self) -> usize {
        self.failures.swap(0, Relaxed)
    }

    /// Every chunk, with the addresses that it shadows.
    pub fn all(&self) -> impl Iterator<Item = (&Chunk, Range<u64>)> {
        (0..)
            .map_while(|number| self.numbered(number))
            .map(|(start, chunk)| (chunk, *start..*start + CHUNK as u64))
    }

    /// The parts of `range` that have shadow.
    #[inline]
    pub fn existing(&self, range: Range<u64>) -> impl Iterator<Item = (&Chunk, Range<u64>)> {
        pieces(range).filter_map(|piece| Some((self.existing_chunk(piece.start)?, piece)))
    }

    /// The parts of `range` that can have shadow.
    #[inline]
    pub fn covering(&self, range: Range<u64>) -> impl Iterator<Item = (&Chunk, Range<u64>)> {
        pieces(range).filter_map(|piece| Some((self.chunk(piece.start)?, piece)))
    }

    pub fn clear_records(&self) {
        self.all().for_each(|(chunk, _)| chunk.planes.discard(SECOND..OBJECTS));
    }
}

/// Splits a range at the edges of chunks.
#[inline]
fn pieces(range: Range<u64>) -> impl Iterator<Item = Range<u64>> {
    let (mut at, end) = (range.start, range.end.min((CHUNKS as u64) << CHUNK_BITS));
    std::iter::from_fn(move || {
        let next = end.min((at | (CHUNK as u64 - 1)).saturating_add(1));
        (at < end).then(|| std::mem::replace(&mut at, next)..next)
    })
}
