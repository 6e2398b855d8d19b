//! What system calls mean to the detector: buffers, hand-offs, names and changes of user.

use race::Access;
use vm::{GuestAddr, SystemCall, memory, with_spare_descriptors};

use crate::access::race_kind;
use crate::event::Event;
use crate::lock;

const ARCH_SET_FS: u64 = 0x1002;

impl Event<'_, '_> {
    pub fn before_syscall(&mut self, call: &SystemCall) {
        let detector = self.detector;
        match call.number as i64 {
            // The kernel keeps the waiters of a mutex with priority inheritance, so the scheduler says nothing.
            libc::SYS_futex
                if call.args[1] as i32 & libc::FUTEX_CMD_MASK == libc::FUTEX_LOCK_PI && call.args[3] == 0 =>
            {
                self.blocking(GuestAddr(call.args[0]));
            }
            libc::SYS_futex
                if detector.is_threaded()
                    && !self.guest.is_quiet()
                    && !lock(&detector.modules).is_runtime(self.guest.pc()) =>
            {
                self.futex([call.args[0], call.args[1]]);
            }
            libc::SYS_setuid => {
                self.guest.keep_open(&detector.reporter.before_user_change(call.args[0] as u32))
            }
            libc::SYS_setreuid | libc::SYS_setresuid if call.args[1] as i32 != -1 => {
                self.guest.keep_open(&detector.reporter.before_user_change(call.args[1] as u32));
            }
            _ => {}
        }
        if let Some(row) = call.row.filter(|_| detector.is_threaded() && !self.thread.lends_memory) {
            row.sends(&call.args, |descriptor| self.send(descriptor));
        }
    }

    pub fn after_syscall(&mut self, call: &SystemCall, result: i64) {
        let (detector, args) = (self.detector, &call.args);
        self.woke();
        if self.thread.lends_memory {
            return;
        }
        match call.number as i64 {
            libc::SYS_prctl if result == 0 && args[0] as i32 == libc::PR_SET_NAME => {
                self.name_thread(None, GuestAddr(args[1]))
            }
            libc::SYS_arch_prctl if result == 0 && args[0] == ARCH_SET_FS => {
                lock(&detector.threads).set_pointer(self.thread.id, GuestAddr(args[1]));
            }
            libc::SYS_wait4 | libc::SYS_waitid if result >= 0 => {
                with_spare_descriptors(|| detector.reporter.poll())
            }
            _ => {}
        }
        let Some(row) = call.row else { return };
        let read = |from, to: &mut [u8]| memory::read(from, to).is_ok();
        row.descriptor_effects(args, result, &read, |effect| self.descriptor_effect(effect));
        if detector.is_threaded() && !self.guest.is_quiet() {
            row.accesses(args, result, &read, |kind, address, size| {
                self.plain(Access { kind: race_kind(kind), address: address.0, size });
            });
        }
    }
}
