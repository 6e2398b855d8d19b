//! What it means when the guest loads its stack pointer: `longjmp`, an exception, or another fiber.

use std::collections::BTreeMap;

use super::Frame;
use crate::GuestAddr;
use crate::vcpu::ActiveHook;

/// How far a resumed stack pointer may lie outside what the stack was seen to use.
const SLACK: u64 = 256;

pub(crate) enum Switch {
    /// The same stack, without this many of its innermost frames.
    Unwinds(usize),
    AnotherStack,
}

impl Switch {
    pub fn classify(frames: &[Frame], old_sp: GuestAddr, new_sp: GuestAddr) -> Self {
        if (old_sp..=frames[0].sp).contains(&new_sp) {
            return Self::Unwinds(0);
        }
        // A boundary's neighbour may be on another stack, as it is below a signal handler.
        let holds = |pair: &[Frame]| !pair[0].is_boundary() && pair[0].sp < new_sp && new_sp <= pair[1].sp;
        frames.windows(2).position(holds).map_or(Self::AnotherStack, |index| Self::Unwinds(index + 1))
    }

    /// Where the bottom frame of a stack first seen at `sp` goes.
    pub fn base_above(sp: GuestAddr) -> GuestAddr {
        sp + SLACK
    }
}

pub(crate) struct Fiber {
    pub frames: Vec<Frame>,
    pub hooks: Vec<ActiveHook>,
    /// The code cache's generation when the frames' landings were good.
    pub generation: u32,
}

/// Stacks that no thread is on, by the lowest address that each used.
///
/// Invariant: their address ranges are disjoint, so abandoned ones go when their memory is reused.
#[derive(Default)]
pub(crate) struct Parked(BTreeMap<GuestAddr, (GuestAddr, Fiber)>);

impl Parked {
    pub fn park(&mut self, sp: GuestAddr, frames: Vec<Frame>, hooks: Vec<ActiveHook>, generation: u32) {
        let low = GuestAddr(sp.0.saturating_sub(SLACK));
        let high = frames.iter().find(|frame| frame.is_boundary()).map_or(sp, |base| base.sp.max(sp));
        while let Some((&start, _)) = self.0.range(..=high).next_back().filter(|(_, (end, _))| *end >= low) {
            self.0.remove(&start);
        }
        self.0.insert(low, (high, Fiber { frames, hooks, generation }));
    }

    pub fn resume(&mut self, sp: GuestAddr) -> Option<Fiber> {
        let (&start, _) = self.0.range(..=sp).next_back().filter(|(_, (end, _))| sp <= *end)?;
        self.0.remove(&start).map(|(_, fiber)| fiber)
    }
}
