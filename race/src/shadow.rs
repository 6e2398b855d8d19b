//! Where the records of each address are.
//!
//! Memory is shadowed in chunks of 1 GiB, reserved on first use and found through a table, so no
//! address is off limits. A chunk has several planes, and a page of one costs nothing until touched.
//!
//! Invariant: a word of the second plane means something only while its first record says "more".

use std::io;
use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64, AtomicUsize};

use crate::lock;
use crate::mapping::{Directory, Mapping, PAGE, View};
use crate::record::{Kind, Record};

pub(crate) const CHUNK_BITS: u32 = 30;
pub(crate) const CHUNKS: usize = 1 << (47 - CHUNK_BITS);
const CHUNK: usize = 1 << CHUNK_BITS;
/// Shadow for 16 TiB that the guest has touched.
const MOST_CHUNKS: usize = 1 << 14;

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

/// From a chunk's first cell to the heads of its objects, in heads.
pub(crate) const TO_OBJECTS: i32 = ((OBJECTS - FIRST) / 4) as i32;

/// The same, to its flags, in bytes.
pub(crate) const TO_FLAGS: u32 = (FLAGS - FIRST) as u32;

pub(crate) const HAS_SETS: u8 = 1;
pub(crate) const HAS_OBJECTS: u8 = 2;

/// Of a kind's record within a cell.
pub(crate) fn position(kind: Kind) -> usize {
    usize::from(kind == Kind::Read)
}

/// The records of one granule.
#[derive(Clone, Copy)]
pub(crate) struct Cell<'a> {
    chunk: Chunk<'a>,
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

    /// Whether the cell has exactly these records of a kind.
    #[inline(always)]
    pub fn has(&self, kind: Kind, [first, second]: [Record; 2]) -> bool {
        self.first(kind) == first && (!first.more() || self.second_word(kind).load(Acquire) == second.0)
    }

    #[inline(always)]
    fn second_word(&self, kind: Kind) -> &AtomicU64 {
        &self.chunk.planes.slice::<AtomicU64>(SECOND + offset(self.granule) * 2, 2)[position(kind)]
    }

    /// The first record, and the second or else an empty one.
    #[inline(always)]
    pub fn pair(&self, kind: Kind) -> [Record; 2] {
        let first = self.first(kind);
        [first, if first.more() { Record(self.second_word(kind).load(Acquire)) } else { Record::EMPTY }]
    }

    #[inline(always)]
    pub fn set_pair(&self, kind: Kind, [first, second]: [Record; 2]) {
        if second != Record::EMPTY {
            self.second_word(kind).store(second.0, Release);
        }
        if second.is_collectable() && self.chunk.raise_flag(self.granule, HAS_SETS) {
            self.chunk.shadow.note_sets(self.granule);
        }
        self.set_first(kind, first.with_more(second != Record::EMPTY));
    }
}

/// Cells of one chunk, a fixed number apart.
#[derive(Clone, Copy)]
pub(crate) struct Cells<'a> {
    chunk: Chunk<'a>,
    all: &'a [[AtomicU64; 2]],
    start: u64,
    index: usize,
    step: usize,
}

impl<'a> Cells<'a> {
    #[inline(always)]
    pub fn every(self, step: u64) -> Self {
        Self { step: step as usize, ..self }
    }

    #[inline(always)]
    pub fn peek(&self) -> Option<Cell<'a>> {
        Some(Cell {
            chunk: self.chunk,
            first: self.all.get(self.index)?,
            granule: self.start + self.index as u64 * 8,
        })
    }

    /// Moves on while `visit` accepts each cell.
    #[inline(always)]
    pub fn pass(&mut self, mut visit: impl FnMut(Cell<'a>) -> bool) {
        let mut rest = *self;
        while rest.peek().is_some_and(&mut visit) {
            rest.index += rest.step;
        }
        self.index = rest.index;
    }
}

impl<'a> Iterator for Cells<'a> {
    type Item = Cell<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Cell<'a>> {
        let cell = self.peek()?;
        self.index += self.step;
        Some(cell)
    }
}

#[inline]
fn offset(address: u64) -> usize {
    address as usize % CHUNK
}

#[derive(Clone, Copy)]
pub(crate) struct Chunk<'a> {
    planes: View<'a>,
    shadow: &'a Shadow,
}

impl<'a> Chunk<'a> {
    #[inline(always)]
    pub fn cell(self, address: u64) -> Cell<'a> {
        let granule = address & !7;
        Cell { chunk: self, first: &self.planes.slice(FIRST + offset(granule) * 2, 1)[0], granule }
    }

    /// The cells of the granules that `range`, which is in this chunk, overlaps.
    #[inline(always)]
    pub fn cells(self, range: Range<u64>) -> Cells<'a> {
        let start = range.start & !7;
        let all = self.planes.slice(FIRST + offset(start) * 2, (range.end - start).div_ceil(8) as usize);
        Cells { chunk: self, all, start, index: 0, step: 1 }
    }

    /// The first cells from `address`, and its head of objects.
    #[inline(always)]
    pub fn prefetch(self, address: u64) {
        let cells = FIRST + offset(address) * 2;
        [cells, cells + 64, OBJECTS + offset(address) / 2]
            .into_iter()
            .for_each(|at| self.planes.prefetch(at));
    }

    #[inline(always)]
    pub fn objects(self, address: u64) -> &'a AtomicU32 {
        &self.planes.slice(OBJECTS + offset(address) / 8 * 4, 1)[0]
    }

    #[inline(always)]
    pub fn note(self, address: u64) -> &'a AtomicU64 {
        &self.planes.slice(NOTES + offset(address) / 16 * 8, 1)[0]
    }

    #[inline(always)]
    pub fn flags(self, address: u64) -> &'a AtomicU8 {
        &self.planes.slice(FLAGS + offset(address) / SPAN as usize, 1)[0]
    }

    /// Returns whether it was down.
    #[inline(always)]
    pub fn raise_flag(self, address: u64, flag: u8) -> bool {
        self.flags(address).load(Relaxed) & flag == 0
            && self.flags(address).fetch_or(flag, Relaxed) & flag == 0
    }

    /// The parts of `range`, a span or less each, in which `flag` is raised.
    #[inline(always)]
    pub fn flagged(self, range: Range<u64>, flag: u8) -> impl Iterator<Item = Range<u64>> + use<'a> {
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
    pub fn residence(self, spans: Range<u64>, mut visit: impl FnMut(Range<u64>, bool)) {
        let pages = Self::pages(FIRST, &spans);
        let guest = |at: usize| spans.start + (at - pages.start) as u64 / 2;
        self.planes
            .residence(pages.clone(), |run, resident| visit(guest(run.start)..guest(run.end), resident));
    }

    /// Empties the cells of whole spans, and gives back their memory.
    pub fn discard(self, spans: Range<u64>) {
        self.planes.discard(Self::pages(FIRST, &spans));
        self.planes.discard(Self::pages(SECOND, &spans));
    }

    /// Zeroes the notes of a range.
    pub fn discard_notes(self, range: Range<u64>) {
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

    pub fn use_huge_pages(self, spans: Range<u64>, wanted: bool) {
        self.planes.use_huge_pages(Self::pages(FIRST, &spans), wanted);
    }
}

pub(crate) struct Shadow {
    /// For emitted code, by chunk: the address of the cell of granule `g`, less `2 * g`. Zero if absent.
    /// Then the byte masks of [`crate::emit`].
    table: Mapping,
    chunks: Directory<CHUNKS, END>,
    /// The spans whose flag says that they may have sets.
    spans_with_sets: Mutex<Vec<u64>>,
    failures: AtomicUsize,
}

const MASKS: usize = CHUNKS * 8;
const MASK_WORDS: usize = 2048;

impl Shadow {
    pub fn new() -> io::Result<Self> {
        let (table, chunks) = (Mapping::low(MASKS + MASK_WORDS * 8)?, Directory::new()?);
        Ok(Self { table, chunks, spans_with_sets: Mutex::default(), failures: AtomicUsize::new(0) })
    }

    pub fn table_address(&self) -> u64 {
        self.table.address()
    }

    pub fn masks(&self) -> &[AtomicU64] {
        self.table.slice(MASKS, MASK_WORDS)
    }

    #[inline(always)]
    pub fn existing_chunk(&self, address: u64) -> Option<Chunk<'_>> {
        Some(Chunk { planes: self.chunks.get((address >> CHUNK_BITS) as usize)?, shadow: self })
    }

    #[inline(always)]
    pub fn existing_cell(&self, address: u64) -> Option<Cell<'_>> {
        Some(self.existing_chunk(address)?.cell(address))
    }

    /// `None` for an address that no program can use.
    #[inline(always)]
    pub fn chunk(&self, address: u64) -> Option<Chunk<'_>> {
        if self.existing_chunk(address).is_none() {
            self.reserve((address >> CHUNK_BITS) as usize);
        }
        self.existing_chunk(address)
    }

    /// `None` if the range is not all in one.
    #[inline(always)]
    pub fn chunk_of(&self, range: Range<u64>) -> Option<Chunk<'_>> {
        self.chunk(range.start).filter(|_| range.start >> CHUNK_BITS == (range.end - 1) >> CHUNK_BITS)
    }

    #[cold]
    fn reserve(&self, index: usize) {
        if let Some(planes) = self.chunks.get_or_add(index, MOST_CHUNKS) {
            let base = (planes.address() + FIRST as u64).wrapping_sub((index as u64) << CHUNK_BITS << 1);
            self.table.slice::<AtomicU64>(0, CHUNKS)[index].store(base, Release);
        } else if index < CHUNKS {
            self.failures.fetch_add(1, Relaxed);
        }
    }

    pub fn take_failures(&self) -> usize {
        self.failures.swap(0, Relaxed)
    }

    #[cold]
    fn note_sets(&self, address: u64) {
        lock(&self.spans_with_sets).push(address / SPAN * SPAN);
    }

    /// Visits each cell that may have a set. `visit` says whether it does.
    pub fn each_cell_with_sets(&self, mut visit: impl FnMut(Cell) -> bool) {
        let mut spans = std::mem::take(&mut *lock(&self.spans_with_sets));
        spans.retain(|&span| {
            self.existing_chunk(span).is_some_and(|chunk| {
                let any = chunk.cells(span..span + SPAN).fold(false, |any, cell| visit(cell) | any);
                chunk.flags(span).fetch_and(if any { u8::MAX } else { !HAS_SETS }, Relaxed);
                any
            })
        });
        *lock(&self.spans_with_sets) = spans;
    }

    /// The parts of `range` that have shadow.
    #[inline(always)]
    pub fn existing(&self, range: Range<u64>) -> impl Iterator<Item = (Chunk<'_>, Range<u64>)> {
        pieces(range).filter_map(|piece| Some((self.existing_chunk(piece.start)?, piece)))
    }

    /// The parts of `range` that can have shadow.
    #[inline(always)]
    pub fn covering(&self, range: Range<u64>) -> impl Iterator<Item = (Chunk<'_>, Range<u64>)> {
        pieces(range).filter_map(|piece| Some((self.chunk(piece.start)?, piece)))
    }

    pub fn resident_bytes(&self) -> u64 {
        let mut bytes = 0;
        for planes in self.chunks.indexes().into_iter().filter_map(|index| self.chunks.get(index)) {
            planes.residence(0..END, |run, resident| bytes += if resident { run.len() as u64 } else { 0 });
        }
        bytes
    }

    pub fn clear_records(&self) {
        let chunks = self.chunks.indexes().into_iter().filter_map(|index| self.chunks.get(index));
        chunks.for_each(|planes| planes.discard(SECOND..OBJECTS));
    }
}

/// Splits a range at the edges of chunks.
#[inline(always)]
fn pieces(range: Range<u64>) -> impl Iterator<Item = Range<u64>> {
    let (mut at, end) = (range.start, range.end.min((CHUNKS as u64) << CHUNK_BITS));
    std::iter::from_fn(move || {
        let next = end.min((at | (CHUNK as u64 - 1)).saturating_add(1));
        (at < end).then(|| std::mem::replace(&mut at, next)..next)
    })
}
