//! The end of a thread, and of the process.
//!
//! The kernel would do a thread's last rites only when its host thread ends, with no permit and out of
//! the scheduler's sight. So the robust list and the exit word are handled here.

use std::sync::atomic::Ordering::Relaxed;

use syscalls::Sysno;

use crate::cpu::mailbox;
use crate::host::call::{RESTART, SysResult, call, exit_process, gettid};
use crate::signal::{TIMED_OUT, TimeLimit, host as signals};
use crate::sites::SiteId;
use crate::stacks::ShadowStack;
use crate::thread::Thread;
use crate::tool::{Ending, Shortfall};
use crate::{GuestAddr, Tool, lock, memory, with_spare_descriptors, with_vector_state_saved};

/// The kernel's bound on a robust list, which may be circular.
const ROBUST_LIMIT: usize = 2048;
const WAITERS: u32 = 1 << 31;
const OWNER_DIED: u32 = 1 << 30;

impl<T: Tool> Thread<T> {
    pub fn end_process(&mut self, ending: Ending) -> ! {
        let mut status = if let Ending::Exit(status) = ending { status } else { 1 };
        if !self.vcpu.borrowed {
            signals::block_all();
            self.stop_the_world();
            self.wind_down(ending);
            status = self.tell_tool_of(ending);
        }
        match ending {
            Ending::Signal { number, .. } => signals::die(number),
            Ending::TimedOut => exit_process(TIMED_OUT),
            _ => exit_process(status),
        }
    }

    fn wind_down(&mut self, ending: Ending) {
        let (tool, limit) = (self.tool, &self.vcpu.engine.time_limit);
        limit.iter().for_each(TimeLimit::wind_down);
        if matches!(ending, Ending::Signal { .. } | Ending::TimedOut) {
            with_spare_descriptors(|| {
                self.with_every_thread(|threads| tool.last_look(ending, threads));
                limit.iter().filter(|_| ending == Ending::TimedOut).for_each(TimeLimit::outlast_children);
            });
        }
    }

    pub(super) fn tell_tool_of(&mut self, ending: Ending) -> i32 {
        let (site, cut_short) = (self.here(), self.vcpu.engine.contexts.is_exhausted());
        let (tool, state, mut guest) = self.event(site);
        with_vector_state_saved(|| {
            if cut_short {
                tool.shortfall(Shortfall::StacksCutShort);
            }
            if signals::TRIED_TO_STEP.load(Relaxed) {
                tool.shortfall(Shortfall::Refused("single-stepping by the trap flag"));
            }
            let (engine, standard_error) = (guest.vcpu.engine, &guest.vcpu.process.standard_error);
            if let Some((text, standard_error)) =
                engine.stats.render(engine, tool).zip(standard_error.as_ref())
            {
                let _ = standard_error.write_all(text.as_bytes());
            }
            tool.finish(state, ending, &mut guest)
        })
    }

    pub(super) fn exit_thread(&mut self, status: i32, site: SiteId) -> SysResult {
        let engine = self.vcpu.engine;
        if self.vcpu.borrowed {
            exit_process(status);
        }
        signals::block_all();
        if mailbox().pending.load(Relaxed) != 0 {
            return Err(RESTART);
        }
        if call(Sysno::getpid, []) == Ok(gettid().into()) {
            engine.leader_status.store(status & 0xff, Relaxed);
        }
        if !engine.scheduler.sign_off(self.vcpu.id) {
            self.end_process(Ending::Exit(engine.leader_status.load(Relaxed)));
        }
        let (tool, state, mut guest) = self.event(site);
        tool.exit(state, &mut guest);
        self.release_robust_locks();
        if !self.vcpu.exit_word.is_null() && memory::write(self.vcpu.exit_word, &[0; 4]).is_ok() {
            self.wake_one(self.vcpu.exit_word);
        }
        self.exit_status = Some(status);
        Ok(0)
    }

    /// After the guest has exited: frees what needs a permit, then gives that up for good.
    pub fn retire_with(self, last: impl FnOnce()) {
        let engine = self.vcpu.engine;
        signals::set_host_mask(u64::MAX);
        lock(&engine.roster).remove(&self.vcpu.id);
        drop(self.state);
        ShadowStack::recycle(self.vcpu.shadow);
        last();
        engine.scheduler.depart();
    }

    fn release_robust_locks(&self) {
        let head = self.vcpu.robust_list;
        let Ok([first, offset, pending]) = memory::read_words(head) else { return };
        // The memory may be reused before the host thread ends.
        let _ = call(Sysno::set_robust_list, [0, 24]);
        let next = |&entry: &u64| memory::read_u64(GuestAddr(entry & !1)).ok();
        let listed = std::iter::successors(Some(first), next).take_while(|&entry| entry & !1 != head.0);
        let mut entries: Vec<u64> = listed.take(ROBUST_LIMIT).filter(|&entry| entry != pending).collect();
        entries.extend((pending != 0).then_some(pending));
        let own = gettid();
        for entry in entries {
            let word = GuestAddr(entry & !1) + offset;
            let is_own = |value: u32| value & !(WAITERS | OWNER_DIED) == own;
            let old =
                memory::update_u32(
                    word,
                    |value| if is_own(value) { value & WAITERS | OWNER_DIED } else { value },
                );
            // The low bit marks priority inheritance, whose waiters the kernel wakes.
            if entry & 1 == 0 && old.is_ok_and(|old| is_own(old) && old & WAITERS != 0 || old == 0) {
                self.wake_one(word);
            }
        }
    }
}
