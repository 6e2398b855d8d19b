//! A tool's view of the thread that an event happened on.

use std::ops::Range;
use std::os::fd::AsRawFd;
use std::sync::atomic::Ordering::Relaxed;

use crate::cpu;
use crate::hidden::Hidden;
use crate::regions::Attributes;
use crate::sites::{Mode, Role, SiteId};
use crate::stacks::StackId;
use crate::vcpu::Vcpu;
use crate::{GuestAddr, SystemCall, ThreadId, lock};

pub struct Guest<'a> {
    pub(crate) vcpu: &'a mut Vcpu,
    /// The instruction or function that the event is about.
    pub(crate) site: SiteId,
}

/// One place in a stack: an access, the entry of a hooked function, or a call instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StackFrame {
    pub pc: GuestAddr,
    pub is_hook: bool,
    /// For an access, its size; zero if it has none that is fixed.
    pub size: u16,
    /// What [`crate::Watch`] or [`crate::Hook`] gave for it.
    pub tag: u32,
}

impl Guest<'_> {
    pub fn thread(&self) -> ThreadId {
        self.vcpu.id
    }

    pub fn stack_pointer(&self) -> GuestAddr {
        self.vcpu.sp()
    }

    pub fn thread_pointer(&self) -> GuestAddr {
        GuestAddr(self.vcpu.cpu.fs_base)
    }

    /// A general register, by its number in instructions.
    #[inline]
    pub fn register(&self, number: u8) -> u64 {
        self.vcpu.cpu.gpr[usize::from(number % 16)]
    }

    pub fn pc(&self) -> GuestAddr {
        self.vcpu.engine.sites.get(self.site).pc
    }

    /// The system call that the thread is in, or that a signal has just cut short.
    pub fn system_call(&self) -> Option<SystemCall> {
        self.vcpu.in_call.map(|(_, call)| call)
    }

    /// Whether this is inside an opaque hook.
    pub fn is_quiet(&self) -> bool {
        self.vcpu.engine.sites.get(self.site).mode == Mode::Quiet
    }

    /// A name for this place and the calls that led to it, which lasts as long as the process.
    #[inline(always)]
    pub fn stack(&mut self) -> StackId {
        self.vcpu.shadow.context(self.vcpu.cpu, &self.vcpu.engine.contexts, self.site)
    }

    /// The frames of a stack, innermost first. Recursion is folded.
    pub fn frames_of(&self, stack: StackId) -> impl Iterator<Item = StackFrame> + use<> {
        let engine = self.vcpu.engine;
        visible(&engine.sites, engine.contexts.ancestry(stack).map(|(_, site)| site))
    }

    /// This place and every call that led to it, innermost first.
    pub fn backtrace(&mut self) -> impl Iterator<Item = StackFrame> {
        let (sites, here) = (&self.vcpu.engine.sites, self.site);
        visible(sites, [here].into_iter().chain(self.vcpu.frames().iter().map(|frame| frame.site.site())))
    }

    /// The addresses around `address` that are mapped as it is, and how.
    pub fn region_at(&self, address: GuestAddr) -> Option<(Range<GuestAddr>, Attributes)> {
        lock(&self.vcpu.engine.regions).at(address)
    }

    pub fn mapping_at(&self, address: GuestAddr) -> Option<Attributes> {
        self.region_at(address).map(|(_, attributes)| attributes)
    }

    /// Only in a client request: has a function of the guest's run unobserved, and its result be the answer.
    pub fn answer_by_calling(&mut self, function: GuestAddr, args: [u64; 4]) {
        self.vcpu.detours.wanted = Some((function, args));
    }

    /// Has [`crate::Tool::paused`] called soon, on this thread or another.
    pub fn request_pause(&mut self) {
        self.vcpu.engine.wants_pause.store(true, Relaxed);
        cpu::mailbox().budget.store(-1, Relaxed);
    }

    /// Ends this thread's slice at its next branch, if another thread is waiting to run.
    pub fn give_way(&mut self) {
        self.vcpu.cpu.spun = 1;
        cpu::mailbox().budget.store(-1, Relaxed);
    }

    /// Has [`crate::Tool::finish`] called soon, with [`crate::Ending::Stopped`].
    pub fn end_process(&mut self) {
        self.vcpu.wants_end = true;
        cpu::mailbox().budget.store(-1, Relaxed);
    }

    /// Keeps copies of these open for good, out of the guest's sight, unless some are kept already.
    pub fn keep_open(&self, files: &[std::fs::File]) {
        let mut kept = crate::lock(&self.vcpu.process.kept);
        if kept.is_empty() {
            kept.extend(files.iter().filter_map(|file| Hidden::copy_of(file.as_raw_fd())));
        }
    }
}

/// The frame that a hook adds is only worth showing as the innermost one.
fn visible(
    sites: &crate::sites::Sites,
    ids: impl Iterator<Item = SiteId>,
) -> impl Iterator<Item = StackFrame> {
    ids.enumerate().filter_map(|(depth, id)| {
        let site = sites.get(id);
        let hidden = site.role == Role::Boundary || site.role == Role::Hook && depth > 0;
        let is_hook = site.role == Role::Hook;
        (!hidden).then_some(StackFrame {
            pc: site.pc,
            is_hook,
            size: if is_hook { 0 } else { site.size },
            tag: site.tag,
        })
    })
}
