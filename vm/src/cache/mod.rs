//! The code cache: translated blocks, the links between them, and the way back to guest addresses.
//!
//! Invariant: a discarded block can no longer be entered or returned to, but its code stays intact
//! for a thread that is still in it.
//! Gives up: single blocks are never reclaimed; a full cache is emptied whole.

mod arena;
mod lookup;
mod perf_map;

use std::collections::BTreeMap;
use std::ops::Range;

use smallvec::SmallVec;

pub(crate) use arena::{Arena, assembler};
pub(crate) use lookup::{ENTRY_SIZE, KEY_BIAS, LookupTable};

use crate::GuestAddr;
use crate::gate::{CALL_PROLOGUE, CodeAddr};
use crate::sites::Mode;
use crate::translate::{MAX_BLOCK_BYTES, Translation};

/// What a fault at an emitted instruction means.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Origin<Code = CodeAddr> {
    /// The guest's own instruction faulted, and all its registers are in place.
    Guest { pc: GuestAddr, len: u8, mode: Mode, rsi_in_r11: bool },
    /// A check faulted, and has a slower way to go on.
    Check { resume: Code },
}

/// A direct branch out of a block.
pub(crate) struct Link {
    pub target: GuestAddr,
    pub mode: Mode,
    is_call: bool,
    displacement: CodeAddr,
    stub: CodeAddr,
}

struct Block {
    entry: CodeAddr,
    guest_end: GuestAddr,
    incoming: SmallVec<[u32; 4]>,
    landings: SmallVec<[CodeAddr; 2]>,
}

pub(crate) struct Cache {
    pub arena: Arena,
    blocks: BTreeMap<(GuestAddr, Mode), Block>,
    links: Vec<Link>,
    /// In order of address.
    origins: Vec<(CodeAddr, Origin)>,
}

impl Cache {
    pub fn new(arena: Arena) -> Self {
        Self { arena, blocks: BTreeMap::new(), links: Vec::new(), origins: Vec::new() }
    }

    pub fn entry(&self, pc: GuestAddr, mode: Mode) -> Option<CodeAddr> {
        self.blocks.get(&(pc, mode)).map(|block| block.entry)
    }

    /// The number that the next block's first link will have.
    pub fn next_link(&self) -> u32 {
        self.links.len() as u32
    }

    pub fn link(&self, number: u32) -> &Link {
        &self.links[number as usize]
    }

    pub fn add(
        &mut self,
        pc: GuestAddr,
        mode: Mode,
        code: &Translation,
    ) -> Result<CodeAddr, iced_x86::IcedError> {
        let branches: SmallVec<[usize; 16]> = code.links.iter().map(|link| link.branch).collect();
        let start = self.arena.add(code.asm.instructions(), CALL_PROLOGUE, &branches)?;
        let place = |index| self.arena.place(start, index);
        self.origins.extend(code.origins.iter().map(|&(index, origin)| {
            let origin = match origin {
                Origin::Guest { pc, len, mode, rsi_in_r11 } => Origin::Guest { pc, len, mode, rsi_in_r11 },
                Origin::Check { resume } => Origin::Check { resume: place(code.cold_starts[resume]) },
            };
            (place(index), origin)
        }));
        let first_link = self.next_link();
        self.links.extend(code.links.iter().map(|link| {
            let branch = &code.asm.instructions()[link.branch];
            Link {
                target: link.target,
                mode: link.mode,
                is_call: branch.is_call_near(),
                displacement: CodeAddr(place(link.branch).0 + if branch.is_jcc_near() { 2 } else { 1 }),
                stub: place(code.cold_starts[link.stub]),
            }
        }));
        let landings = code.landings.iter().map(|&load| CodeAddr(place(load + 1).0 - 1)).collect();
        let entry = CodeAddr(start.0 + CALL_PROLOGUE);
        self.blocks.insert(
            (pc, mode),
            Block { entry, guest_end: code.guest_end, incoming: SmallVec::new(), landings },
        );
        (first_link..self.next_link()).for_each(|number| self.connect(number));
        Ok(entry)
    }

    /// Makes a link go straight to its target, if that is translated.
    pub fn connect(&mut self, number: u32) {
        let link = &self.links[number as usize];
        if let Some(block) = self.blocks.get_mut(&(link.target, link.mode)) {
            block.incoming.push(number);
            let entry = block.entry.0 - if link.is_call { CALL_PROLOGUE } else { 0 };
            self.arena.retarget(link.displacement, CodeAddr(entry));
        }
    }

    /// Discards the blocks that were made from any byte of `range`.
    pub fn discard(&mut self, range: &Range<GuestAddr>, table: &LookupTable) {
        let first = GuestAddr(range.start.0.saturating_sub(MAX_BLOCK_BYTES as u64));
        let nearby = (first, Mode::Observed)..(range.end.max(first), Mode::Observed);
        for ((pc, mode), block) in self.blocks.extract_if(nearby, |_, block| block.guest_end > range.start) {
            table.remove(pc, mode);
            for &number in &block.incoming {
                let link = &self.links[number as usize];
                self.arena.retarget(link.displacement, link.stub);
            }
            block.landings.iter().for_each(|&landing| self.arena.spoil(landing));
        }
    }

    /// Every other thread must be stopped at an exit.
    pub fn clear(&mut self, table: &LookupTable) {
        self.arena.clear();
        self.blocks.clear();
        self.links.clear();
        self.origins.clear();
        table.clear();
    }

    /// The last marked instruction that starts at or before `address`, and whether it starts exactly there.
    pub fn origin(&self, address: CodeAddr) -> Option<(Origin, bool)> {
        let after = self.origins.partition_point(|&(start, _)| start <= address);
        self.origins[..after].last().map(|&(start, origin)| (origin, start == address))
    }
}
