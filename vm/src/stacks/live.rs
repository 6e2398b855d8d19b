//! The calls under way in a thread, with what it takes to find their variables.
//!
//! Invariant: nothing is recorded for this beforehand. It is all read when a report asks.
//! Gives up: another thread is read as it runs, so what is said of it may be torn.

use std::mem::offset_of;

use super::{FRAME_SIZE, Frame};
use crate::cpu::Local;
use crate::gate::{ARGUMENT_LIMIT, Payload};
use crate::host::preserved;
use crate::sites::{Role, SiteId, Sites};
use crate::{Guest, GuestAddr, ThreadId, memory};

const DEEPEST: usize = 1024;

/// One call of a function that has not returned.
#[derive(Clone, Copy, Debug)]
pub struct Activation {
    /// The instruction that it has reached.
    pub pc: GuestAddr,
    /// The stack pointer just before the call.
    pub base: GuestAddr,
}

pub struct LiveStack {
    /// Innermost first.
    pub calls: Vec<Activation>,
    /// Those of the innermost call, by their numbers in instructions.
    pub registers: [u64; 16],
}

impl Guest<'_> {
    /// This thread's calls. It may run any library code: see [`crate::with_vector_state_saved`].
    pub fn live_stack(&mut self) -> LiveStack {
        let (sites, mut registers) = (&self.vcpu.engine.sites, self.vcpu.cpu.gpr);
        preserved::recover(&mut registers);
        if self.vcpu.runs.is_replaying {
            registers = [0; 16];
        }
        let frames = self.vcpu.frames().iter().map(|frame| (frame.site.site(), frame.sp));
        LiveStack { calls: calls(sites, sites.get(self.site).pc, frames), registers }
    }

    /// Another thread's calls. The innermost `pc` and the registers are those of its last entry to the engine.
    pub fn live_stack_of(&self, thread: ThreadId) -> Option<LiveStack> {
        let engine = self.vcpu.engine;
        // The thread may end meanwhile, so its state is read as the guest's memory is.
        let local = engine.scheduler.budget_of(thread)? as u64 - offset_of!(Local, mailbox.budget) as u64;
        let field = |offset: usize| GuestAddr(local + offset as u64);
        let top = memory::read_u64(field(offset_of!(Local, cpu.shadow_sp))).ok()?;
        let [_, end] = memory::read_words(field(offset_of!(Local, mailbox.shadow_limits))).ok()?;
        let pc = memory::read_u64(field(offset_of!(Local, cpu.target))).ok()?;
        let registers = memory::read_words(field(offset_of!(Local, cpu.gpr))).ok()?;
        let frames = (top..end).step_by(FRAME_SIZE as usize).map_while(|at| {
            let site = memory::read_u32(GuestAddr(at + offset_of!(Frame, site) as u64)).ok()?;
            let sp = memory::read_u64(GuestAddr(at + offset_of!(Frame, sp) as u64)).ok()?;
            let site = Payload(site).site();
            (site.0 < ARGUMENT_LIMIT).then_some((site, GuestAddr(sp)))
        });
        Some(LiveStack { calls: calls(&engine.sites, GuestAddr(pc), frames), registers })
    }
}

/// A frame has the place of a call and of its return address, which give the caller's `pc` and the callee's base.
fn calls(
    sites: &Sites,
    mut pc: GuestAddr,
    frames: impl Iterator<Item = (SiteId, GuestAddr)>,
) -> Vec<Activation> {
    let frames = frames.take(DEEPEST).map(|(site, sp)| (sites.get(site), sp));
    frames
        .filter(|(site, _)| site.role != Role::Hook)
        .map(|(site, sp)| Activation {
            pc: std::mem::replace(&mut pc, site.pc),
            base: GuestAddr(sp.0.wrapping_add(8)),
        })
        .collect()
}
