//! Runs: the accesses of one instruction that lie a fixed distance apart, checked together afterwards.
//!
//! An instruction that sweeps through memory misses its check every time. Once samples show that, its
//! block is made again so that it only compares its address with the one expected, and moves that on.
//!
//! Invariant: a run is closed before the tool hears of anything else on its thread, and before the function
//! that it is in returns. So it lies within one epoch, and has the stack of its first access.
//! Gives up: a recursive call that carries on its caller's run is taken for the caller.

mod choice;
mod sampler;
mod siblings;

use std::sync::atomic::Ordering::Relaxed;

pub(crate) use choice::{Choices, SLOTS, Slot};
use sampler::Sampler;

use crate::sites::{Role, SiteId};
use crate::stats::Counter;
use crate::thread::Thread;
use crate::tool::{Access, Leftover, Run};
use crate::{GuestAddr, Tool, cpu};

#[derive(Clone, Copy)]
struct Open {
    slot: Slot,
    first: GuestAddr,
    /// The shadow stack's top when it began.
    shadow_sp: u64,
}

#[derive(Clone, Copy)]
struct Ended {
    open: Open,
    site: SiteId,
    run: Run,
}

#[derive(Default)]
pub(crate) struct Runs {
    open: Vec<Open>,
    /// Empty between uses.
    ended: Vec<Ended>,
    leftovers: Vec<(Open, Leftover)>,
    sampler: Sampler,
    /// The tool is being told of an access whose registers are gone.
    pub is_replaying: bool,
}

impl<T: Tool> Thread<T> {
    /// The tool's emitted code has passed on an access only so that it is sampled.
    #[cold]
    pub fn sample(&mut self, site: SiteId) {
        let vcpu = &mut self.vcpu;
        let stride = vcpu.runs.sampler.observe(site, vcpu.cpu.address, &mut vcpu.cpu.countdown);
        vcpu.engine.stats.add(Counter::Misses, vcpu.cpu.countdown as u64 + 1);
        let (engine, place) = (vcpu.engine, vcpu.engine.sites.get(site));
        if stride.is_some_and(|stride| place.deferrable && engine.runs.promote(site, stride)) {
            vcpu.runs.sampler.found_one();
            engine.remake_code(place.pc);
        }
    }

    /// An access is not where its run would go on, and is no repeat.
    #[inline(never)]
    pub fn start_run(&mut self, slot: Slot) {
        let (site, stride) = self.vcpu.engine.runs.get(slot);
        if let Some(index) = self.vcpu.runs.open.iter().position(|open| open.slot == slot) {
            // A run with gaps may have siblings that fill them.
            if stride.unsigned_abs() <= self.vcpu.engine.sites.get(site).size.into() {
                let open = self.vcpu.runs.open.remove(index);
                self.end(open).inspect(|&ended| self.sweep(ended));
            }
            if slot.end().load(Relaxed) != 0 || !self.vcpu.runs.leftovers.is_empty() {
                self.close_runs();
            }
        }
        let vcpu = &mut self.vcpu;
        let (first, shadow_sp) = (GuestAddr(vcpu.cpu.address), vcpu.cpu.shadow_sp);
        slot.end().store(first.0.wrapping_add_signed(stride.into()), Relaxed);
        vcpu.runs.open.push(Open { slot, first, shadow_sp });
        vcpu.cpu.has_runs = true;
        vcpu.shadow.top(vcpu.cpu).landing = vcpu.engine.stubs.wrong_return;
    }

    #[inline(never)]
    pub fn close_runs(&mut self) {
        let mut ended = std::mem::take(&mut self.vcpu.runs.ended);
        for index in 0..self.vcpu.runs.open.len() {
            ended.extend(self.end(self.vcpu.runs.open[index]));
        }
        self.vcpu.runs.open.clear();
        self.vcpu.cpu.has_runs = false;
        while let Some((joined, siblings)) = siblings::join(&ended) {
            if !self.leftovers_of(joined).is_empty() {
                break;
            }
            for sibling in ended.extract_if(.., |ended| siblings.contains(&ended.open.slot)) {
                self.judge(sibling.open.slot, sibling.run.count * siblings.len() as u64);
            }
        }
        ended.drain(..).for_each(|ended| self.sweep(ended));
        self.vcpu.runs.ended = ended;
        if !self.vcpu.runs.leftovers.is_empty() {
            self.replay_leftovers();
        }
    }

    #[inline(always)]
    fn end(&self, open: Open) -> Option<Ended> {
        let ((site, stride), end) = (self.vcpu.engine.runs.get(open.slot), open.slot.end());
        let (step, length) = (u64::from(stride.unsigned_abs()), end.load(Relaxed).abs_diff(open.first.0));
        end.store(0, Relaxed);
        let lowest =
            if stride < 0 { open.first.0.wrapping_add(step).wrapping_sub(length) } else { open.first.0 };
        let run = Run { first: self.access_at(site, GuestAddr(lowest)), stride: step, count: length / step };
        // Only an access that is about to fault is beyond user space.
        ((lowest | length) >> 47 == 0).then_some(Ended { open, site, run })
    }

    #[inline(always)]
    fn sweep(&mut self, ended: Ended) {
        let leftovers = self.leftovers_of(ended);
        self.judge(ended.open.slot, if leftovers.is_empty() { ended.run.count } else { 0 });
        self.vcpu.runs.leftovers.extend(leftovers.into_iter().map(|leftover| (ended.open, leftover)));
    }

    #[inline(never)]
    fn leftovers_of(&mut self, Ended { open, site, run }: Ended) -> Vec<Leftover> {
        self.vcpu.engine.stats.add(Counter::Runs, 1);
        self.vcpu.engine.stats.add(Counter::AccessesInRuns, run.count);
        self.within(open, |thread| {
            let (tool, state, mut guest) = thread.event(site);
            tool.sweep(state, run, &mut guest)
        })
    }

    #[inline(always)]
    fn judge(&self, slot: Slot, accesses: u64) {
        let engine = self.vcpu.engine;
        if engine.runs.judge(slot, accesses) {
            engine.remake_code(engine.sites.get(engine.runs.get(slot).0).pc);
        }
    }

    #[cold]
    fn replay_leftovers(&mut self) {
        let mut leftovers = std::mem::take(&mut self.vcpu.runs.leftovers);
        // A write would replace the record that a read of the same bytes conflicts with.
        let engine = self.vcpu.engine;
        let writes = |open: &Open| engine.sites.get(engine.runs.get(open.slot).0).role == Role::Write;
        leftovers.sort_by_key(|(open, leftover)| (!leftover.may_order, writes(open)));
        self.vcpu.runs.is_replaying = true;
        for (open, leftover) in leftovers {
            let site = self.vcpu.engine.runs.get(open.slot).0;
            let access = self.access_at(site, leftover.address);
            self.within(open, |thread| {
                let (tool, state, mut guest) = thread.event(site);
                tool.access(state, access, &mut guest);
            });
        }
        self.vcpu.runs.is_replaying = false;
    }

    /// Runs `work` without the calls that were made since the run began.
    #[inline(always)]
    fn within<R>(&mut self, open: Open, work: impl FnOnce(&mut Self) -> R) -> R {
        let top = self.vcpu.cpu.shadow_sp;
        self.vcpu.cpu.shadow_sp = top.max(open.shadow_sp);
        let result = work(self);
        self.vcpu.cpu.shadow_sp = top;
        result
    }

    #[inline(always)]
    pub fn access_at(&self, site: SiteId, address: GuestAddr) -> Access {
        let site = self.vcpu.engine.sites.get(site);
        let size = if site.size != 0 { site.size.into() } else { self.vcpu.cpu.size };
        Access { kind: site.role.access_kind(), address, size, tag: site.tag }
    }
}

impl Slot {
    /// The address that would carry on this thread's run, or zero if it has none.
    fn end(self) -> &'static std::sync::atomic::AtomicU64 {
        &cpu::run_ends()[self.0 as usize]
    }
}
