//! The guest's seccomp filters. In the kernel they would judge the engine's system calls too, so they
//! run here, on the guest's alone. A program that is run natively gets them for real.
//!
//! Gives up: a filter gives the same answers, but is no barrier against code that attacks the engine.
//! One that a supervisor listens to goes to the kernel after all.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

use syscalls::{Errno, Sysno};

use super::bpf::Filter;
use crate::host::call::{RESTART, SysResult, address, call, decode};
use crate::signal::Raised;
use crate::sites::SiteId;
use crate::thread::Thread;
use crate::tool::{Ending, SystemCall};
use crate::{GuestAddr, Tool, lock, memory};

const ARCH_X86_64: u32 = 0xc000_003e;
const LARGEST_ERRNO: u32 = 4095;

/// Some filter has been given to every thread. Until then no call takes the lock on their list.
static SHARES_FILTERS: AtomicBool = AtomicBool::new(false);

/// Hands a filter to the kernel.
pub(super) fn install(words: &[u64], flags: u64) -> SysResult {
    let program = [words.len() as u64, address(words)];
    call(Sysno::seccomp, [libc::SECCOMP_SET_MODE_FILTER.into(), flags, address(&program)])
}

impl<T: Tool> Thread<T> {
    /// Oldest first.
    pub(crate) fn filters(&self) -> Vec<Arc<Filter>> {
        [&lock(&self.vcpu.process.filters)[..], &self.vcpu.filters].concat()
    }

    /// What the call comes to if a filter stops it.
    pub(super) fn filtered(&mut self, call: &SystemCall, site: SiteId) -> Option<SysResult> {
        let harmless = [libc::SYS_read, libc::SYS_write, libc::SYS_exit];
        if self.vcpu.strict && !harmless.contains(&(call.number as i64)) {
            self.end_process(Ending::Signal { number: libc::SIGKILL, address: None, crashed: true });
        }
        if self.vcpu.filters.is_empty() && !SHARES_FILTERS.load(Acquire) {
            return None;
        }
        let filters = self.filters();
        let mut data = [u64::from(ARCH_X86_64) << 32 | call.number, self.vcpu.pc.0, 0, 0, 0, 0, 0, 0];
        data[2..].copy_from_slice(&call.args);
        let verdicts = filters.iter().rev().map(|filter| filter.run(&data));
        let verdict = verdicts.min_by_key(|verdict| (verdict & libc::SECCOMP_RET_ACTION_FULL) as i32)?;
        let detail = verdict & libc::SECCOMP_RET_DATA;
        match verdict & libc::SECCOMP_RET_ACTION_FULL {
            libc::SECCOMP_RET_ALLOW | libc::SECCOMP_RET_LOG => None,
            libc::SECCOMP_RET_ERRNO => {
                Some(decode(-i64::from(detail.min(LARGEST_ERRNO))).map_err(|errno| match errno {
                    RESTART => Errno::EINTR,
                    errno => errno,
                }))
            }
            libc::SECCOMP_RET_TRACE | libc::SECCOMP_RET_USER_NOTIF => Some(Err(Errno::ENOSYS)),
            libc::SECCOMP_RET_TRAP => {
                let raised = Raised::bad_call(self.vcpu.pc, data[0], detail);
                self.vcpu.after_syscall = Some(Box::new(raised));
                Some(Ok(call.number))
            }
            libc::SECCOMP_RET_KILL_THREAD
                if !self.vcpu.engine.scheduler.is_only_thread() && !self.vcpu.borrowed =>
            {
                Some(self.exit_thread(0, site))
            }
            _ => self.end_process(Ending::Signal { number: libc::SIGSYS, address: None, crashed: true }),
        }
    }

    pub(super) fn become_strict(&mut self) -> SysResult {
        if call(Sysno::prctl, [libc::PR_GET_SECCOMP as u64])? != 0 {
            return Err(Errno::EINVAL);
        }
        self.vcpu.strict = true;
        Ok(0)
    }

    /// `seccomp`, or the `prctl` that does the same.
    pub(super) fn add_filter(&mut self, original: &SystemCall, flags: u64, program: u64) -> SysResult {
        if program == 0 || flags & libc::SECCOMP_FILTER_FLAG_NEW_LISTENER != 0 {
            return self.pass_on(original, original.args);
        }
        let [len, start] = memory::read_words(GuestAddr(program))?;
        let words = (0..len & 0xffff).map(|index| memory::read_u64(GuestAddr(start) + index * 8));
        let filter = Filter::new(words.collect::<Result<_, _>>()?).ok_or(Errno::EINVAL)?;
        // A stand-in has the kernel check the flags and the privilege, and report the right mode.
        let result = install(&[u64::from(libc::SECCOMP_RET_ALLOW) << 32 | u64::from(libc::BPF_RET)], flags);
        if result == Ok(0) {
            self.vcpu.filters.push(Arc::new(filter));
            if flags & libc::SECCOMP_FILTER_FLAG_TSYNC != 0 {
                lock(&self.vcpu.process.filters).append(&mut self.vcpu.filters);
                SHARES_FILTERS.store(true, Release);
            }
        }
        result
    }
}
