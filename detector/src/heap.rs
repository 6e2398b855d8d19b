//! Heap blocks: their sizes, for `free`, and their origins, for reports.
//!
//! A small block is one word in the shadow note of its address. The rest are in a map. The word stays when
//! the block is freed, so that a use after that can still name the allocation.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::Ordering::Relaxed;

use race::{Access, Earlier, Kind};
use vm::{StackId, ThreadId};

use crate::event::Event;
use crate::report::Later;
use crate::{Detector, lock};

const SIZE_BITS: u32 = 16;
const STACK_BITS: u32 = StackId::LIMIT.ilog2() + 1;
const NOTE_ALIGNMENT: u64 = 16;
/// The note of a block that is in the map.
const LARGE: u64 = u64::MAX;
/// Set in the note of a block that has been freed.
const FREED: u64 = 1 << 63;
/// How many of the blocks that left the map are remembered.
const REMEMBERED_FREES: usize = 1024;

#[derive(Clone, Copy)]
pub(crate) struct Block {
    pub size: u64,
    pub stack: StackId,
    pub thread: ThreadId,
}

impl Block {
    #[inline]
    fn pack(self) -> Option<u64> {
        let fits = self.size >> SIZE_BITS == 0 && self.thread.0 < u32::MAX >> (SIZE_BITS + STACK_BITS - 31);
        fits.then(|| {
            (u64::from(self.thread.0) << STACK_BITS | u64::from(self.stack.0)) << SIZE_BITS | self.size
        })
    }

    #[inline]
    fn unpack(note: u64) -> Option<Self> {
        let (stack, thread) =
            ((note >> SIZE_BITS) as u32 % (1 << STACK_BITS), (note >> (SIZE_BITS + STACK_BITS)) as u32);
        let block = Self { size: note % (1 << SIZE_BITS), stack: StackId(stack), thread: ThreadId(thread) };
        (note.cast_signed() > 0).then_some(block)
    }
}

#[derive(Default)]
pub(crate) struct LargeBlocks {
    pub live: BTreeMap<u64, Block>,
    /// Latest first.
    freed: VecDeque<(u64, Block)>,
}

impl LargeBlocks {
    fn remove(&mut self, address: u64) -> Option<Block> {
        let block = self.live.remove(&address)?;
        self.freed.truncate(REMEMBERED_FREES - 1);
        self.freed.push_front((address, block));
        Some(block)
    }
}

impl Detector {
    #[inline]
    fn add_block(&self, address: u64, block: Block) {
        let note = self.races.note(address).filter(|_| address.is_multiple_of(NOTE_ALIGNMENT));
        let packed = block.pack().filter(|_| note.is_some());
        note.inspect(|note| note.store(packed.unwrap_or(LARGE), Relaxed));
        if packed.is_none() {
            lock(&self.large_blocks).live.insert(address, block);
        }
    }

    #[inline]
    fn remove_block(&self, address: u64) -> Option<Block> {
        if address.is_multiple_of(NOTE_ALIGNMENT) {
            let note = self.races.existing_note(address)?;
            let packed = note.load(Relaxed);
            if packed != LARGE {
                note.store(packed | FREED, Relaxed);
                return Block::unpack(packed);
            }
            note.store(0, Relaxed);
        }
        lock(&self.large_blocks).remove(address)
    }

    /// The block that holds `address`, and where it starts.
    pub(crate) fn block_at(&self, address: u64) -> Option<(u64, Block)> {
        let mut small =
            self.notes_below(address).filter_map(|(start, note)| Some((start, Block::unpack(note)?)));
        let large = lock(&self.large_blocks)
            .live
            .range(..=address)
            .next_back()
            .map(|(&start, &block)| (start, block));
        large.filter(holds(address)).or_else(|| small.next().filter(holds(address)))
    }

    /// The block that held `address` until it was freed, unless its start has been used again since.
    pub(crate) fn freed_block_at(&self, address: u64) -> Option<(u64, Block)> {
        let is_it =
            |found: &(u64, Block)| holds(address)(found) && self.races.were_freed_alike(found.0, address);
        let freed = self.notes_below(address).filter(|&(_, note)| note != LARGE);
        let small = freed.filter_map(|(start, note)| Some((start, Block::unpack(note ^ FREED)?)));
        let large = lock(&self.large_blocks).freed.iter().copied().find(is_it);
        // Notes inside the block are left from older ones.
        small.filter(is_it).chain(large).min_by_key(|&(start, _)| start)
    }

    /// Every note of a small block that could hold `address`, nearest first.
    fn notes_below(&self, address: u64) -> impl Iterator<Item = (u64, u64)> {
        let slots = address.saturating_sub(1 << SIZE_BITS) / NOTE_ALIGNMENT..=address / NOTE_ALIGNMENT;
        let starts = slots.rev().map(|slot| slot * NOTE_ALIGNMENT);
        starts.map_while(|start| Some((start, self.races.existing_note(start)?.load(Relaxed))))
    }
}

fn holds(address: u64) -> impl Fn(&(u64, Block)) -> bool {
    move |(start, block)| address.wrapping_sub(*start) < block.size.max(1)
}

/// No allocator hands out the rest of a block's last granule.
#[inline]
fn extent(address: u64, size: u64) -> std::ops::Range<u64> {
    address..address.saturating_add(size).saturating_add(7) & !7
}

impl Event<'_, '_> {
    #[inline]
    pub fn allocate(&mut self, address: u64, size: u64) {
        if address != 0 {
            let block = Block { size, stack: self.guest.stack(), thread: self.thread.id };
            self.detector.add_block(address, block);
            // Its objects went when it was freed.
            if self.detector.is_threaded() {
                self.detector.races.forget(extent(address, size));
            }
            self.detector.races.expect_use(extent(address, size));
        }
    }

    /// Returns the block's size, if it was one.
    #[inline]
    pub fn free(&mut self, address: u64) -> Option<u64> {
        let detector = self.detector;
        detector.races.expect_free(address);
        let Some(block) = detector.remove_block(address) else {
            if address != 0 && detector.is_threaded() {
                self.check_second_free(address);
            }
            return None;
        };
        let (range, access) =
            (extent(address, block.size), Access { kind: Kind::Write, address, size: block.size });
        let mut outcome = race::Outcome::default();
        if detector.is_threaded() {
            let context = self.context();
            detector.races.free(&mut self.thread.race, range.clone(), context, &mut outcome);
        }
        self.free_objects(range.clone(), access, &mut outcome);
        if !outcome.conflicts.is_empty() {
            // A report names the block.
            detector.add_block(address, block);
            outcome
                .conflicts
                .into_iter()
                .for_each(|conflict| self.report_conflict(Later::free(access), conflict));
            detector.remove_block(address);
        }
        self.forget_annotations(range);
        Some(block.size)
    }

    #[cold]
    fn check_second_free(&mut self, address: u64) {
        let (access, context) = (Access { kind: Kind::Read, address, size: 1 }, self.context());
        let outcome = self.detector.races.access(&mut self.thread.race, access, || context);
        for conflict in outcome.conflicts.into_iter().filter(|conflict| conflict.earlier == Earlier::Free) {
            self.report_conflict(Later::free(Access { size: 0, ..access }), conflict);
        }
    }

    /// The program has learnt that it may use more of a block than it asked for.
    pub fn widen(&mut self, address: u64, size: u64) {
        if let Some(block) = self.detector.remove_block(address) {
            self.detector.add_block(address, Block { size: size.max(block.size), ..block });
            let (old, new) = (extent(address, block.size), extent(address, size));
            self.renew(old.end..new.end.max(old.end));
        }
    }
}
