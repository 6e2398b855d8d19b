//! The translator: copies a run of guest instructions, and rewrites only what cannot be copied.
//!
//! A block has one entry and runs on through conditional branches and calls.
//!
//! Invariant: wherever a guest instruction can fault, every guest register is in the hardware or, for
//! the stolen ones, at home in the thread's state.
//! Gives up: flags that the guest will overwrite unread may be wrong in a signal's context, unless
//! [`Settings::exact_flags`] is set.

mod branch;
mod check;
mod copy;
mod decode;
mod emitter;
mod flags;
mod plan;
#[cfg(test)]
mod tests;

use iced_x86::IcedError;
use iced_x86::code_asm::CodeAssembler;

pub(crate) use decode::{CLIENT_REQUEST, MAX_BLOCK_BYTES, Source, decode_one};
pub(crate) use plan::explicit_accesses;

use crate::cache::{Arena, LookupTable, Origin};
use crate::gate::Stubs;
use crate::regions::Regions;
use crate::runs::Choices;
use crate::sites::{Mode, Sites};
use crate::{GuestAddr, Tool};

#[derive(Clone, Copy)]
pub(crate) struct Settings {
    /// Branches are counted against the budget. Otherwise they only test it.
    pub count_branches: bool,
    pub watch_memory: bool,
    pub exact_flags: bool,
}

/// Everything outside a block that its code refers to.
pub(crate) struct Environment<'a, T> {
    pub tool: &'a T,
    pub settings: Settings,
    pub regions: &'a Regions,
    pub sites: &'a Sites,
    pub runs: &'a Choices,
    pub stubs: &'a Stubs,
    pub table: &'a LookupTable,
    pub arena: &'a Arena,
    pub first_link: u32,
}

pub(crate) struct NewLink {
    pub branch: usize,
    /// Indexes [`Translation::cold_starts`].
    pub stub: usize,
    pub target: GuestAddr,
    pub mode: Mode,
}

/// A block that is ready to be placed. Positions are indexes of instructions.
pub(crate) struct Translation {
    pub asm: CodeAssembler,
    pub guest_end: GuestAddr,
    pub origins: Vec<(usize, Origin<usize>)>,
    pub links: Vec<NewLink>,
    /// The loads of the return addresses that landings expect.
    pub landings: Vec<usize>,
    pub cold_starts: Vec<usize>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("no executable code at {0}")]
    Fetch(GuestAddr),
    #[error(transparent)]
    Encode(#[from] IcedError),
}

pub(crate) fn translate<T: Tool>(
    env: &Environment<T>,
    pc: GuestAddr,
    mode: Mode,
) -> Result<Translation, Error> {
    let hook = if mode == Mode::Observed { env.tool.hook(pc) } else { None };
    let inner = if hook.is_some_and(|hook| hook.opaque) { Mode::Quiet } else { mode };
    let source = Source::fetch(env.regions, pc);
    let block = decode::block(&source, |pc| inner == Mode::Observed && env.tool.hook(pc).is_some())?;
    let plan = plan::Plan::new(env, &source, &block, inner);
    let mut emitter = emitter::Emitter::new(env, mode)?;
    if source.mutable {
        emitter.verify_source(&source, block.end, plan.flags_live[0])?;
    }
    if let Some(hook) = hook {
        emitter.enter_hook(pc, hook)?;
    }
    emitter.mode = inner;
    emitter.body(&source, &block, &plan)?;
    Ok(emitter.finish(block.end)?)
}
