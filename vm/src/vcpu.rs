//! Everything that the engine knows of one guest thread.

use std::sync::Arc;

use crate::cpu::{self, Cpu, RSP};
use crate::detour::Detours;
use crate::engine::Engine;
use crate::process::Process;
use crate::runs::Runs;
use crate::sched::{HeadStart, Seat, Slice};
use crate::signal::{AlternateStack, Raised};
use crate::sites::{Mode, SiteId};
use crate::stacks::{Frame, ShadowStack};
use crate::syscall::bpf::Filter;
use crate::syscall::exec::CommandLine;
use crate::tool::{Call, SystemCall};
use crate::{GuestAddr, ThreadId, computed};

/// A call of a hooked function whose end the tool wants to hear of. Each has a frame on the shadow stack.
#[derive(Clone, Copy)]
pub(crate) struct ActiveHook {
    pub site: SiteId,
    pub call: Call,
}

pub(crate) struct Vcpu {
    pub engine: &'static Engine,
    pub process: Arc<Process>,
    pub cpu: &'static mut Cpu,
    pub id: ThreadId,
    /// Where the guest goes on. Both hold only during an exit.
    pub pc: GuestAddr,
    pub mode: Mode,
    pub shadow: ShadowStack,
    pub hooks: Vec<ActiveHook>,
    /// The code cache's generation when the landings on the shadow stack were last good.
    pub generation: u32,
    pub seat: Arc<Seat>,
    pub slice: Slice,
    pub has_permit: bool,
    /// How often it has slept to give way.
    pub naps: u8,
    /// Over the thread that it has just created.
    pub head_start: Option<HeadStart>,
    pub alternate_stack: AlternateStack,
    /// The mask under which the pending signal was caught, if a call such as `ppoll` had set one.
    pub temporary_mask: Option<u64>,
    pub exit_word: GuestAddr,
    pub robust_list: GuestAddr,
    /// This is a child process that runs in its parent's memory, on its parent's thread state.
    pub borrowed: bool,
    /// Such a child that runs beside its parent, and cannot outlive it until it calls `exec`.
    pub dies_with_parent: bool,
    /// What [`crate::computed`] has decoded.
    pub irregular: computed::Memo,
    /// The seccomp filters that are not the whole process's, oldest first.
    pub filters: Vec<Arc<Filter>>,
    /// In seccomp's strict mode.
    pub strict: bool,
    /// The system call in hand, or the one that the pending signal has cut short.
    pub in_call: Option<(SiteId, SystemCall)>,
    /// A signal that the system call in hand has caused.
    pub after_syscall: Option<Box<Raised>>,
    /// That of the latest `exec`.
    pub command_line: Option<CommandLine>,
    pub wants_end: bool,
    pub detours: Detours,
    pub runs: Runs,
}

impl Vcpu {
    /// Takes over the calling host thread, which holds a permit.
    ///
    /// # Safety
    /// Once for each host thread.
    pub unsafe fn new(
        engine: &'static Engine,
        process: Arc<Process>,
        id: ThreadId,
        seat: Arc<Seat>,
        shadow: ShadowStack,
    ) -> Self {
        engine.scheduler.register(id, &cpu::mailbox().budget);
        Self {
            engine,
            process,
            // SAFETY: this is the thread's only claim.
            cpu: unsafe { cpu::claim() },
            id,
            pc: GuestAddr(0),
            mode: Mode::Observed,
            shadow,
            hooks: Vec::new(),
            generation: 0,
            seat,
            slice: Slice::after_start(),
            has_permit: true,
            naps: 0,
            head_start: None,
            alternate_stack: AlternateStack::default(),
            temporary_mask: None,
            exit_word: GuestAddr(0),
            robust_list: GuestAddr(0),
            borrowed: false,
            dies_with_parent: false,
            irregular: computed::Memo::default(),
            filters: Vec::new(),
            strict: false,
            in_call: None,
            after_syscall: None,
            command_line: None,
            wants_end: false,
            detours: Detours::default(),
            runs: Runs::default(),
        }
    }

    pub fn sp(&self) -> GuestAddr {
        GuestAddr(self.cpu.gpr[RSP])
    }

    /// Innermost first.
    #[inline]
    pub fn frames(&mut self) -> &mut [Frame] {
        self.shadow.frames(self.cpu)
    }

    /// Makes every return on the shadow stack go through the engine, since its landing is gone.
    pub fn forget_landings(&mut self) {
        let wrong_return = self.engine.stubs.wrong_return;
        self.frames().iter_mut().for_each(|frame| frame.landing = wrong_return);
    }
}
