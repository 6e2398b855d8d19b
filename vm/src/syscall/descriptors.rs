//! Keeps the guest away from the engine's descriptors, and knows which of its own may make it wait.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use syscalls::{Errno, Sysno};

use crate::host::call::SysResult;
use crate::host::file::File;
use crate::thread::Thread;
use crate::tool::SystemCall;
use crate::{Schedule, Tool};

/// Spares pipes and sockets an `fstat` for each call. If one is stale, a permit is only lent needlessly.
static MAY_WAIT: [AtomicBool; 4096] = [const { AtomicBool::new(false) }; 4096];

fn forget(first: u64, last: u64) {
    let known = MAY_WAIT.iter().take(last as u32 as usize + 1).skip(first as u32 as usize);
    known.for_each(|may_wait| may_wait.store(false, Relaxed));
}

impl<T: Tool> Thread<T> {
    /// The only permit is kept over a call on a file, so that the kernel's timing does not shape the schedule.
    pub(super) fn may_wait_on(&self, descriptor: i32) -> bool {
        let known = MAY_WAIT.get(descriptor as usize);
        if self.vcpu.engine.scheduler.schedule == Schedule::Parallel
            || known.is_some_and(|it| it.load(Relaxed))
        {
            return true;
        }
        let may_wait = File::behind(descriptor) != File::Storage;
        known.inspect(|known| known.store(may_wait, Relaxed));
        may_wait
    }

    /// For the calls that close or replace descriptors, and those that programs probe them with.
    pub(super) fn around_hidden_descriptors(&mut self, call: &SystemCall, name: Sysno) -> SysResult {
        let ([first, second, third, ..], hidden) = (call.args, self.vcpu.process.hidden());
        let numbered = |number: u64| hidden.iter().find(|file| file.number() == number as i32);
        match name {
            Sysno::close => forget(first, first),
            Sysno::close_range => forget(first, second),
            Sysno::dup2 | Sysno::dup3 => forget(second, second),
            _ => {}
        }
        let wanted = match name {
            Sysno::close_range if first as u32 <= second as u32 => {
                let (mut low, high) = (first as u32, second as u32);
                for number in hidden.iter().map(|file| file.number() as u32).filter(|&number| number <= high)
                {
                    if low < number {
                        self.pass_on(call, [low.into(), (number - 1).into(), third, 0, 0, 0])?;
                    }
                    low = low.max(number + 1);
                }
                return if low <= high {
                    self.pass_on(call, [low.into(), second, third, 0, 0, 0])
                } else {
                    Ok(0)
                };
            }
            _ if numbered(first).is_some() => return Err(Errno::EBADF),
            Sysno::dup2 | Sysno::dup3 => numbered(second),
            Sysno::fcntl if matches!(second as i32, libc::F_DUPFD | libc::F_DUPFD_CLOEXEC) => numbered(third),
            _ => None,
        };
        if let Some(file) = wanted {
            file.move_aside();
        }
        self.with_own_identity(call, name)
    }
}
