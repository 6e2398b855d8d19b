//! The page at a fixed address through which old static programs ask the time. It cannot be read, so
//! it cannot be translated; the kernel, too, only pretends to run it.

use syscalls::{Errno, Sysno};

use crate::cpu::{RAX, RDI, RSI, RSP};
use crate::host::call::{call, encode};
use crate::thread::Thread;
use crate::{GuestAddr, Tool, memory};

impl<T: Tool> Thread<T> {
    /// Carries out the call and its return, if the guest is at an entry and the arguments are good.
    pub fn vsyscall(&mut self) -> bool {
        let name = match self.vcpu.pc.0 {
            0xffff_ffff_ff60_0000 => Sysno::gettimeofday,
            0xffff_ffff_ff60_0400 => Sysno::time,
            0xffff_ffff_ff60_0800 => Sysno::getcpu,
            _ => return false,
        };
        let Ok(caller) = memory::read_u64(self.vcpu.sp()) else { return false };
        let registers = &mut self.vcpu.cpu.gpr;
        let result = call(name, [registers[RDI], registers[RSI]]);
        if result == Err(Errno::EFAULT) {
            return false;
        }
        (registers[RAX], registers[RSP]) = (encode(result) as u64, registers[RSP] + 8);
        self.vcpu.pc = GuestAddr(caller);
        self.stray_return();
        true
    }
}
