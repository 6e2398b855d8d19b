//! Keeps the guest away from the engine's copy of standard error, its one descriptor.

use syscalls::{Errno, Sysno};

use crate::Tool;
use crate::host::call::SysResult;
use crate::thread::Thread;
use crate::tool::SystemCall;

impl<T: Tool> Thread<T> {
    pub(super) fn around_hidden_descriptor(&mut self, call: &SystemCall, name: Sysno) -> SysResult {
        let args @ [first, second, third, ..] = call.args;
        let Some(hidden) =
            self.vcpu.process.hidden_descriptor().and_then(|number| u32::try_from(number).ok())
        else {
            return self.pass_on(call, args);
        };
        let (first, second) = (first as u32, second as u32);
        let wants_number = match name {
            Sysno::close_range if (first..=second).contains(&hidden) => {
                for (low, high) in [(first, hidden - 1), (hidden + 1, second)] {
                    if low <= high {
                        self.pass_on(call, [low.into(), high.into(), third, 0, 0, 0])?;
                    }
                }
                return Ok(0);
            }
            _ if first == hidden => return Err(Errno::EBADF),
            Sysno::dup2 | Sysno::dup3 => second == hidden,
            Sysno::fcntl => {
                matches!(second as i32, libc::F_DUPFD | libc::F_DUPFD_CLOEXEC) && third as u32 == hidden
            }
            _ => false,
        };
        if wants_number && let Some(standard_error) = &self.vcpu.process.standard_error {
            standard_error.move_aside();
        }
        self.pass_on(call, args)
    }
}
