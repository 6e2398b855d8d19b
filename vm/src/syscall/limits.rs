//! Resource limits that hold for the guest but must not hold for the engine.

use syscalls::{Errno, Sysno};

use crate::host::call::{SysResult, call};
use crate::process::{VIRTUAL_LIMITS, real_limit, set_real_limit};
use crate::thread::Thread;
use crate::tool::SystemCall;
use crate::{GuestAddr, Tool, lock, memory};

impl<T: Tool> Thread<T> {
    pub(super) fn resource_limit(
        &mut self,
        original: &SystemCall,
        resource: u64,
        new: u64,
        old: u64,
    ) -> SysResult {
        let Some(index) = VIRTUAL_LIMITS.iter().position(|&known| known == resource as u32) else {
            return self.pass_on(original, original.args);
        };
        let mut limits = lock(&self.vcpu.process.limits);
        let before = limits[index];
        if new != 0 {
            let [soft, hard] = memory::read_words(GuestAddr(new))?;
            let [real_soft, real_hard] = real_limit(VIRTUAL_LIMITS[index]);
            if soft > hard {
                return Err(Errno::EINVAL);
            }
            if hard > before[1] && call(Sysno::geteuid, []) != Ok(0) {
                return Err(Errno::EPERM);
            }
            // The kernel is the one to count descriptors.
            let enforced =
                if VIRTUAL_LIMITS[index] == libc::RLIMIT_NOFILE { soft } else { soft.max(real_soft) };
            set_real_limit(VIRTUAL_LIMITS[index], [enforced, hard.max(real_hard)])?;
            limits[index] = [soft, hard];
        }
        if old != 0 {
            memory::write_words(GuestAddr(old), before)?;
        }
        Ok(0)
    }
}
