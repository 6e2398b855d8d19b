//! `futex`. The scheduler handles words in private memory, whatever the call's own flag says.
//! Shared mappings and priority inheritance are the kernel's.

use syscalls::{Errno, Sysno};

use crate::host::call::{SysResult, call};
use crate::sched::{Deadline, Slice, Wait, Woken};
use crate::sites::SiteId;
use crate::thread::Thread;
use crate::tool::{Ending, SystemCall};
use crate::{GuestAddr, Tool, lock, memory};

impl<T: Tool> Thread<T> {
    fn is_shared(&self, word: GuestAddr) -> bool {
        lock(&self.vcpu.engine.regions).at(word).is_some_and(|(_, attributes)| attributes.shared)
    }

    /// Wakes a waiter as the kernel does on a thread's behalf.
    pub(super) fn wake_one(&self, word: GuestAddr) {
        if self.vcpu.engine.scheduler.futex_wake(word, 1, u32::MAX) == 0 && self.is_shared(word) {
            let _ = call(Sysno::futex, [word.0, libc::FUTEX_WAKE as u64, 1]);
        }
    }

    pub(super) fn futex(&mut self, call: &SystemCall, site: SiteId) -> SysResult {
        use libc::{
            FUTEX_CMP_REQUEUE, FUTEX_REQUEUE, FUTEX_WAIT, FUTEX_WAIT_BITSET, FUTEX_WAKE, FUTEX_WAKE_BITSET,
        };
        let [word, operation, value, time, second, extra] = call.args;
        let (word, second, operation, value) =
            (GuestAddr(word), GuestAddr(second), operation as i32, value as u32);
        let command = operation & libc::FUTEX_CMD_MASK;
        let realtime = operation & libc::FUTEX_CLOCK_REALTIME != 0;
        let bits =
            if matches!(command, FUTEX_WAIT_BITSET | FUTEX_WAKE_BITSET) { extra as u32 } else { u32::MAX };
        // The kernel also gives the right error for whatever is malformed.
        if word.0 % 4 != 0
            || bits == 0
            || realtime && command != FUTEX_WAIT_BITSET
            || operation & libc::FUTEX_PRIVATE_FLAG == 0 && self.is_shared(word)
        {
            return self.pass_on(call, call.args);
        }
        let scheduler = &self.vcpu.engine.scheduler;
        let at_least_one = |count: u32| (count as i32).max(1) as u32;
        match command {
            FUTEX_WAIT | FUTEX_WAIT_BITSET => {
                let deadline = read_time(time)?.map(|time| match command {
                    FUTEX_WAIT => Deadline::After(time),
                    _ => Deadline::At { time, realtime },
                });
                self.wait(Wait { word, expected: value, bits, deadline, watch_for_stall: true }, site)
            }
            FUTEX_WAKE | FUTEX_WAKE_BITSET => {
                self.vcpu.slice.after_waking();
                Ok(scheduler.futex_wake(word, at_least_one(value), bits))
            }
            FUTEX_REQUEUE | FUTEX_CMP_REQUEUE if (value as i32) < 0 || (time as i32) < 0 => {
                Err(Errno::EINVAL)
            }
            FUTEX_REQUEUE | FUTEX_CMP_REQUEUE => {
                let expected = (command == FUTEX_CMP_REQUEUE).then_some(extra as u32);
                scheduler.futex_requeue(word, second, [value, time as u32], expected)
            }
            libc::FUTEX_WAKE_OP => {
                let also = apply_operation(second, extra as u32)?;
                let first = scheduler.futex_wake(word, at_least_one(value), bits);
                Ok(first
                    + if also { scheduler.futex_wake(second, at_least_one(time as u32), bits) } else { 0 })
            }
            _ => self.pass_on(call, call.args),
        }
    }

    fn wait(&mut self, mut wait: Wait, site: SiteId) -> SysResult {
        if wait.deadline.is_none() && memory::read_u32(wait.word)? == wait.expected {
            let (tool, state, mut guest) = self.event(site);
            tool.blocking(state, wait.word, &mut guest);
        }
        loop {
            if self.vcpu.wants_end {
                self.end_process(Ending::Stopped);
            }
            self.vcpu.has_permit = false;
            let woken = self.vcpu.engine.scheduler.futex_wait(&self.vcpu.seat, &wait);
            self.vcpu.slice = Slice::after_wait();
            self.regained_permit();
            match woken? {
                Woken::ByThread => return Ok(0),
                Woken::Nudged => wait.watch_for_stall = true,
                Woken::Stalled => {
                    wait.watch_for_stall = false;
                    let expects_signal = lock(&self.vcpu.process.actions).any_handler() || self.has_timer();
                    let (tool, state, mut guest) = self.event(site);
                    tool.stalled(state, expects_signal, &mut guest);
                }
            }
        }
    }

    /// Whether an alarm is set or a POSIX timer exists. Its signal may end the process.
    fn has_timer(&self) -> bool {
        let mut alarm = [0u64; 4];
        let _ =
            call(Sysno::getitimer, [libc::ITIMER_REAL as u64, crate::host::call::address_mut(&mut alarm)]);
        alarm[2..] != [0, 0] || self.guest_timers().is_some_and(|timers| !timers.is_empty())
    }
}

fn read_time(pointer: u64) -> Result<Option<[u64; 2]>, Errno> {
    if pointer == 0 {
        return Ok(None);
    }
    let time @ [seconds, nanoseconds] = memory::read_words(GuestAddr(pointer))?;
    if (seconds as i64) < 0 || nanoseconds >= 1_000_000_000 { Err(Errno::EINVAL) } else { Ok(Some(time)) }
}

/// Carries out the encoded change of `FUTEX_WAKE_OP`, and returns the result of its comparison.
fn apply_operation(word: GuestAddr, encoded: u32) -> Result<bool, Errno> {
    let (change, comparison) = (encoded >> 28 & 7, encoded >> 24 & 15);
    let (operand, against) = ((encoded << 8) as i32 >> 20, (encoded << 20) as i32 >> 20);
    let operand = if encoded >> 31 == 1 { 1 << (operand & 31) } else { operand as u32 };
    if change > 4 || comparison > 5 {
        return Err(Errno::ENOSYS);
    }
    let changed =
        |old: u32| [operand, old.wrapping_add(operand), old | operand, old & !operand, old ^ operand];
    let old = memory::update_u32(word, |old| changed(old)[change as usize])? as i32;
    Ok([old == against, old != against, old < against, old <= against, old > against, old >= against]
        [comparison as usize])
}
