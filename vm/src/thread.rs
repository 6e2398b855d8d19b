//! A guest thread's life in Rust: what happens each time emitted code comes through the gate.

mod roster;

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use iced_x86::Mnemonic;

pub(crate) use roster::Roster;

use crate::cpu::{self, RAX, RDX, RSP};
use crate::engine::Miss;
use crate::gate::{Payload, Reason};
use crate::host::thread::{HAS_FSGSBASE, set_gs_base};
use crate::runs::Slot;
use crate::sched::Schedule;
use crate::sched::{QUANTUM, Slice};
use crate::signal::Raised;
use crate::sites::{Role, Site, SiteId};
use crate::stats::{self, Account, Counter};
use crate::tool::{Access, Call, Ending};
use crate::translate::decode_one;
use crate::vcpu::{ActiveHook, Vcpu};
use crate::{AccessKind, Guest, GuestAddr, Tool, lock, memory, with_vector_state_saved};

/// When threads run at once, giving way takes a sleep. Others lag only while their code is being translated,
/// so a thread's first few are enough.
const NAP: Duration = Duration::from_millis(2);
const MOST_NAPS: u8 = 16;

pub(crate) struct Thread<T: Tool> {
    pub vcpu: Vcpu,
    pub tool: &'static T,
    pub state: T::Thread,
    /// The thread has made its `exit` system call.
    pub exit_status: Option<i32>,
}

impl<T: Tool> Thread<T> {
    /// Runs the guest from `vcpu.pc` until the thread exits.
    pub fn run(&mut self) {
        extern "C" fn handler<T: Tool>(thread: *mut Thread<T>, payload: Payload) {
            // SAFETY: `run` lent us the thread, and does not use it until the guest has left.
            let thread = unsafe { &mut *thread };
            T::take_words(&mut thread.state, &thread.vcpu.cpu.tool);
            thread.dispatch(payload);
            thread.vcpu.cpu.tool = T::words(&thread.state);
        }
        extern "C" fn timing_handler<T: Tool>(thread: *mut Thread<T>, payload: Payload) {
            // SAFETY: as in `handler`, and the borrow ends before that is called.
            let vcpu = unsafe { &(*thread).vcpu };
            let (engine, hook) = (vcpu.engine, vcpu.hooks.last().map(|hook| hook.site));
            let (account, began) = (Account::of(payload, hook, engine), stats::ticks());
            handler(thread, payload);
            engine.stats.charge(account, stats::ticks().saturating_sub(began));
        }
        set_gs_base(self.vcpu.cpu.fs_base);
        cpu::mailbox().budget.store(QUANTUM, Relaxed);
        self.enrol();
        self.regained_permit();
        self.settle();
        self.vcpu.cpu.tool = T::words(&self.state);
        let handler = if self.vcpu.engine.stats.is_enabled() { timing_handler::<T> } else { handler::<T> };
        self.vcpu.cpu.handler = handler as *const () as u64;
        let stubs = &self.vcpu.engine.stubs;
        self.vcpu.cpu.thread = &raw mut *self as u64;
        // SAFETY: the handler and its argument were just set.
        unsafe { stubs.run() }
    }

    /// The tool, its state for this thread, and its view of an event at `site`.
    #[inline(always)]
    pub fn event(&mut self, site: SiteId) -> (&'static T, &mut T::Thread, Guest<'_>) {
        (self.tool, &mut self.state, Guest { vcpu: &mut self.vcpu, site })
    }

    /// The site of the instruction that the guest runs next.
    pub fn here(&self) -> SiteId {
        self.vcpu.engine.sites.intern(Site::plain(self.vcpu.pc, self.vcpu.mode))
    }

    #[inline(always)]
    fn dispatch(&mut self, payload: Payload) {
        if self.vcpu.cpu.has_runs && payload.reason() != Reason::StartRun {
            self.close_runs();
        }
        match payload.reason() {
            Reason::StartRun => self.start_run(Slot(payload.argument())),
            Reason::Access => self.access(payload.site()),
            Reason::ComputedAccess => self.computed_access(payload.site()),
            Reason::Hook => self.enter_hook(payload.site()),
            Reason::HookReturn if self.leave_hook() => {}
            Reason::HookReturn => self.vcpu.cpu.next = self.vcpu.engine.stubs.stray_return.0,
            _ => self.dispatch_rare(payload),
        }
    }

    #[inline(never)]
    fn dispatch_rare(&mut self, payload: Payload) {
        self.vcpu.pc = GuestAddr(self.vcpu.cpu.target);
        let engine = self.vcpu.engine;
        match payload.reason() {
            Reason::Access
            | Reason::ComputedAccess
            | Reason::Hook
            | Reason::HookReturn
            | Reason::StartRun => return,
            Reason::Segment => {
                return set_gs_base(if payload.argument() == 1 {
                    self.vcpu.cpu.gs_base
                } else {
                    self.vcpu.cpu.fs_base
                });
            }
            Reason::Link if self.link(payload.argument()) => return,
            Reason::Fault if self.recover_from_fault() => return,
            Reason::Link | Reason::Fault => {}
            Reason::Dispatch => self.vcpu.mode = payload.mode(),
            Reason::Return if self.leave_hook() => return,
            Reason::Return => self.stray_return(),
            Reason::Stale => {
                self.vcpu.mode = payload.mode();
                engine.discard_code(&(self.vcpu.pc..self.vcpu.pc + 1));
            }
            Reason::StackSwitch => {
                self.vcpu.mode = payload.mode();
                self.switch_stack();
            }
            reason @ (Reason::Syscall | Reason::ClientRequest | Reason::Emulate) => {
                let site = engine.sites.get(payload.site());
                self.vcpu.mode = site.mode;
                match reason {
                    Reason::Syscall => self.syscall(payload.site(), site.pc),
                    Reason::ClientRequest => self.client_request(payload.site()),
                    _ => self.emulate(site.pc),
                }
            }
        }
        if self.exit_status.is_some() {
            self.vcpu.cpu.next = engine.stubs.leave.0;
        } else {
            self.settle();
        }
    }

    #[inline(never)]
    fn access(&mut self, id: SiteId) {
        match self.vcpu.engine.sites.get(id).role {
            Role::Hook => return self.enter_hook(id),
            Role::Plain => {
                let (tool, state, mut guest) = self.event(id);
                return tool.exchanged(state, &mut guest);
            }
            _ if self.vcpu.cpu.countdown < 0 => self.sample(id),
            _ => {}
        }
        let access = self.access_at(id, GuestAddr(self.vcpu.cpu.address));
        let (tool, state, mut guest) = self.event(id);
        tool.access(state, access, &mut guest);
    }

    #[inline(never)]
    fn computed_access(&mut self, id: SiteId) {
        let site = self.vcpu.engine.sites.get(id);
        let mut accesses = smallvec::SmallVec::<[(AccessKind, GuestAddr, u64); 16]>::new();
        self.vcpu.irregular.refresh(self.vcpu.engine.code_changes.load(Relaxed));
        self.vcpu.irregular.for_each_access(
            site.pc,
            self.vcpu.cpu,
            &self.vcpu.engine.regions,
            |kind, address, size| {
                accesses.push((kind, address, size));
            },
        );
        let (tool, state, mut guest) = self.event(id);
        for &(kind, address, size) in &accesses {
            tool.access(state, Access { kind, address, size, tag: site.tag }, &mut guest);
        }
    }

    #[inline(never)]
    fn enter_hook(&mut self, id: SiteId) {
        let site = self.vcpu.engine.sites.get(id);
        let mut call = Call { tag: site.tag, args: self.vcpu.cpu.arguments(), note: 0 };
        let (tool, state, mut guest) = self.event(id);
        tool.enter(state, &mut call, &mut guest);
        if site.size != 0 {
            self.vcpu.hooks.push(ActiveHook { site: id, call });
        }
    }

    /// Handles the return of the innermost hooked function, if that is what this is.
    #[inline(never)]
    fn leave_hook(&mut self) -> bool {
        let top = *self.vcpu.shadow.top(self.vcpu.cpu);
        let sp = self.vcpu.sp();
        let Some(hook) = self.vcpu.hooks.pop_if(|hook| hook.site == top.site.site() && top.sp + 8 == sp)
        else {
            return false;
        };
        self.vcpu.shadow.pop(self.vcpu.cpu, 1);
        self.vcpu.cpu.next = self.vcpu.engine.stubs.return_again.0;
        let result = self.vcpu.cpu.gpr[RAX];
        let (tool, state, mut guest) = self.event(hook.site);
        tool.leave(state, &hook.call, Some(result), &mut guest);
        true
    }

    /// Returns whether the branch's target is translated and about to run.
    fn link(&mut self, number: u32) -> bool {
        let engine = self.vcpu.engine;
        let mut cache = lock(&engine.cache);
        (self.vcpu.pc, self.vcpu.mode) = (cache.link(number).target, cache.link(number).mode);
        let Ok(code) = engine.block(self.tool, &mut cache, self.vcpu.pc, self.vcpu.mode) else {
            return false;
        };
        cache.connect(number);
        self.vcpu.cpu.next = code.0;
        true
    }

    fn client_request(&mut self, site: SiteId) {
        if self.vcpu.finish_detour() {
            return;
        }
        let Ok(request) = memory::read_words(GuestAddr(self.vcpu.cpu.gpr[RAX])) else { return };
        let (tool, state, mut guest) = self.event(site);
        if let Some(answer) = with_vector_state_saved(|| tool.client_request(state, request, &mut guest)) {
            self.vcpu.cpu.gpr[RDX] = answer;
        }
        self.vcpu.start_detour(site);
    }

    fn emulate(&mut self, pc: GuestAddr) {
        let instruction = decode_one(pc);
        let cpu = &mut *self.vcpu.cpu;
        let operand = instruction.op0_register();
        let value = cpu.gpr[operand.full_register().number() % 16]
            & if operand.is_gpr32() { 0xffff_ffff } else { !0 };
        let refusal = match instruction.mnemonic() {
            Mnemonic::Iretq => match memory::read_words(GuestAddr(cpu.gpr[RSP])) {
                Ok([rip, _, rflags, rsp, _]) => {
                    (self.vcpu.pc, cpu.gpr[RSP]) = (GuestAddr(rip), rsp);
                    return cpu.set_flags(rflags);
                }
                Err(_) => Raised::general_protection(),
            },
            _ if !*HAS_FSGSBASE => Raised::illegal(pc),
            Mnemonic::Wrfsbase => {
                cpu.fs_base = value;
                return set_gs_base(value);
            }
            _ => return cpu.gs_base = value,
        };
        self.vcpu.pc = pc;
        self.raise(refusal);
    }

    /// Does whatever waits for a moment when the guest's state is whole, then picks the code to resume in.
    fn settle(&mut self) {
        let (engine, mailbox) = (self.vcpu.engine, cpu::mailbox());
        loop {
            if mailbox.budget.load(Relaxed) < 0 {
                mailbox.budget.store(QUANTUM, Relaxed);
                self.end_of_quantum();
            }
            if mailbox.pending.load(Relaxed) != 0 {
                self.deliver_pending();
                continue;
            }
            match engine.code_for(self.tool, self.vcpu.pc, self.vcpu.mode) {
                Ok(code) => return self.vcpu.cpu.next = code.0,
                Err(Miss::Fetch(_)) if self.vsyscall() => {}
                Err(Miss::Fetch(address)) => {
                    let mapped = lock(&engine.regions).at(address).is_some();
                    self.raise(Raised::fetch(address, mapped));
                }
                Err(Miss::Full) => self.empty_cache(),
            }
        }
    }

    fn end_of_quantum(&mut self) {
        let engine = self.vcpu.engine;
        if self.vcpu.wants_end {
            self.end_process(Ending::Stopped);
        }
        self.end_if_time_is_up();
        self.alone_while(
            || engine.wants_pause.load(Relaxed),
            |thread| {
                engine.wants_pause.store(false, Relaxed);
                with_vector_state_saved(|| thread.tool.paused(&mut thread.state));
                thread.tool.resume(&mut thread.state);
            },
        );
        self.alone_while(|| engine.table.is_crowded(), |_| engine.table.clear());
        let spun = std::mem::take(&mut self.vcpu.cpu.spun) != 0;
        if spun && engine.scheduler.schedule == Schedule::Parallel && self.vcpu.naps < MOST_NAPS {
            self.vcpu.naps += 1;
            std::thread::sleep(NAP);
        }
        if engine.scheduler.wants_switch(&mut self.vcpu.slice, spun) {
            self.yield_permit();
        }
    }

    pub fn yield_permit(&mut self) {
        self.vcpu.has_permit = false;
        if self.vcpu.engine.scheduler.pass(&self.vcpu.seat) {
            self.regained_permit();
        }
        self.vcpu.has_permit = true;
    }

    /// Runs `wait`, which may sleep in the kernel, while other threads may take the permit.
    pub fn without_permit<R>(&mut self, wait: impl FnOnce() -> R) -> R {
        let scheduler = &self.vcpu.engine.scheduler;
        if scheduler.is_only_thread() {
            return wait();
        }
        self.vcpu.has_permit = false;
        scheduler.lend(&self.vcpu.seat);
        let result = wait();
        if scheduler.acquire(&self.vcpu.seat) {
            self.vcpu.slice = Slice::after_wait();
        }
        self.regained_permit();
        result
    }

    pub fn regained_permit(&mut self) {
        self.vcpu.has_permit = true;
        self.vcpu.engine.stats.add(Counter::Switches, 1);
        self.notice_empty_cache();
        self.tool.resume(&mut self.state);
    }

    fn notice_empty_cache(&mut self) {
        let generation = self.vcpu.engine.generation.load(Relaxed);
        if std::mem::replace(&mut self.vcpu.generation, generation) != generation {
            self.vcpu.forget_landings();
        }
    }

    /// Runs `work` while every other thread is stopped at an exit.
    pub fn alone<R>(&mut self, work: impl FnOnce(&mut Self) -> R) -> R {
        self.stop_the_world();
        let result = work(self);
        self.vcpu.engine.scheduler.restart_the_world();
        result
    }

    /// For work that any thread can do. If each that saw the need stopped the rest, the cost would be quadratic.
    fn alone_while(&mut self, needed: impl Fn() -> bool, work: impl FnOnce(&mut Self)) {
        let scheduler = &self.vcpu.engine.scheduler;
        while needed() {
            if scheduler.stop_the_world() {
                work(self);
                return scheduler.restart_the_world();
            }
            self.yield_permit();
        }
    }

    pub fn stop_the_world(&mut self) {
        while !self.vcpu.engine.scheduler.stop_the_world() {
            self.yield_permit();
        }
    }

    pub fn empty_cache(&mut self) {
        self.alone(|thread| thread.vcpu.engine.empty_cache());
        self.notice_empty_cache();
    }
}
