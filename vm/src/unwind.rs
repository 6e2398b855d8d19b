//! Keeps the shadow stack in step when the guest does not simply call and return.

use std::sync::atomic::Ordering::Relaxed;

use crate::cpu;
use crate::sites::{Mode, Role};
use crate::stacks::Switch;
use crate::thread::Thread;
use crate::{GuestAddr, Tool, lock};

impl<T: Tool> Thread<T> {
    /// A `ret` went somewhere that the top frame did not expect, or that frame's landing is gone.
    pub fn stray_return(&mut self) {
        // It is an indirect branch, and a loop may have no other.
        cpu::mailbox().budget.fetch_sub(1, Relaxed);
        let sp = self.vcpu.sp();
        let left =
            self.vcpu.frames().iter().take_while(|frame| !frame.is_boundary() && frame.sp < sp).count();
        self.vcpu.mode = Mode::Observed;
        self.drop_frames(left);
    }

    /// Leaves the innermost frames for the function that made the outermost of them.
    pub fn drop_frames(&mut self, count: usize) {
        for _ in 0..count {
            let site = self.vcpu.engine.sites.get(self.vcpu.frames()[0].site.site());
            self.vcpu.shadow.pop(self.vcpu.cpu, 1);
            self.vcpu.mode = site.mode;
            if site.role == Role::Hook
                && let Some(hook) = self.vcpu.hooks.pop()
            {
                let (tool, state, mut guest) = self.event(hook.site);
                tool.leave(state, &hook.call, None, &mut guest);
            }
        }
    }

    /// The guest has just loaded its stack pointer.
    pub fn switch_stack(&mut self) {
        let (old_sp, new_sp) = (GuestAddr(self.vcpu.cpu.old_sp), self.vcpu.sp());
        let count = match Switch::classify(self.vcpu.frames(), old_sp, new_sp) {
            Switch::Unwinds(count) => count,
            Switch::AnotherStack => {
                self.change_fiber(old_sp, new_sp);
                self.vcpu
                    .frames()
                    .iter()
                    .take_while(|frame| !frame.is_boundary() && frame.sp < new_sp)
                    .count()
            }
        };
        self.drop_frames(count);
    }

    fn change_fiber(&mut self, old_sp: GuestAddr, new_sp: GuestAddr) {
        let vcpu = &mut self.vcpu;
        let mut parked = lock(&vcpu.engine.parked);
        let resumed = parked.resume(new_sp);
        parked.park(old_sp, vcpu.frames().to_vec(), std::mem::take(&mut vcpu.hooks), vcpu.generation);
        drop(parked);
        let Some(fiber) = resumed else {
            return vcpu.shadow.start(vcpu.cpu, Switch::base_above(new_sp), vcpu.engine.stubs.wrong_return);
        };
        vcpu.shadow.replace(vcpu.cpu, &fiber.frames);
        vcpu.hooks = fiber.hooks;
        if fiber.generation != vcpu.generation {
            vcpu.forget_landings();
        }
    }
}
