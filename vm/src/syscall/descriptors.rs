//! Keeps the guest away from the engine's descriptors.

use syscalls::{Errno, Sysno};

use crate::Tool;
use crate::host::call::SysResult;
use crate::thread::Thread;
use crate::tool::SystemCall;

impl<T: Tool> Thread<T> {
    /// For the calls that close or replace descriptors, and those that programs probe them with.
    pub(super) fn around_hidden_descriptors(&mut self, call: &SystemCall, name: Sysno) -> SysResult {
        let ([first, second, third, ..], hidden) = (call.args, self.vcpu.process.hidden());
        let numbered = |number: u64| hidden.iter().find(|file| file.number() == number as i32);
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
