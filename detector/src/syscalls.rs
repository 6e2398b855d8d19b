//! What system calls mean to the detector: buffers, hand-offs, names and changes of user.

use race::{Access, Earlier, Kind};
use vm::{GuestAddr, SystemCall, memory, with_spare_descriptors};

use crate::access::race_kind;
use crate::event::Event;
use crate::functions::{Function, SETXID_HANDLER};
use crate::lock;
use crate::report::Later;
use crate::sync::Key;

const POSIX_QUEUES: Key = Key::Ipc(1 << 63);
const PAGE: u64 = 4096;
const USER_SPACE: u64 = 1 << 47;
/// Checking takes time by the length, and larger mappings are mostly address space held in reserve.
const LARGEST_CHECKED_UNMAPPING: u64 = 1 << 30;
const ARCH_SET_FS: u64 = 0x1002;
/// The signals that glibc keeps for itself: to cancel a thread or tell of a timer, and to change users.
const SIGTIMER: u64 = 32;
const SIGSETXID: u64 = 33;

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
            libc::SYS_kill | libc::SYS_tkill | libc::SYS_rt_sigqueueinfo => {
                self.signal(Key::Signal((call.args[1] as u32).into()))
            }
            libc::SYS_tgkill | libc::SYS_rt_tgsigqueueinfo => {
                self.signal(Key::Signal((call.args[2] as u32).into()))
            }
            libc::SYS_rt_sigaction if call.args[1] != 0 && detector.is_threaded() => {
                self.signal(Key::Signal((call.args[0] as u32).into()))
            }
            libc::SYS_msgsnd | libc::SYS_semop | libc::SYS_semtimedop => {
                self.signal(Key::Ipc((call.args[0] as u32).into()))
            }
            libc::SYS_munmap if detector.is_threaded() && !self.guest.is_quiet() => {
                self.check_unmapping(call.args[0], call.args[1])
            }
            libc::SYS_mq_timedsend => self.signal(POSIX_QUEUES),
            // A timer that starts a thread does so from one that waits for this signal.
            libc::SYS_timer_settime => self.signal(Key::Signal(SIGTIMER)),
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
            libc::SYS_msgrcv | libc::SYS_semop | libc::SYS_semtimedop if result >= 0 => {
                self.receive(Key::Ipc((args[0] as u32).into()))
            }
            libc::SYS_mq_timedreceive if result >= 0 => self.receive(POSIX_QUEUES),
            libc::SYS_rt_sigtimedwait if result > 0 => self.receive(Key::Signal(result as u64)),
            libc::SYS_rt_sigaction if result == 0 && args[0] == SIGSETXID && args[1] != 0 => {
                self.hook_setxid_handler(GuestAddr(args[1]))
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

    /// The program's own `munmap` races with an access as a `free` does.
    fn check_unmapping(&mut self, address: u64, size: u64) {
        let races = &self.detector.races;
        let is_own = {
            let modules = lock(&self.detector.modules);
            self.guest.backtrace().take(3).any(|frame| !modules.is_runtime(frame.pc))
        };
        let is_valid = address.is_multiple_of(PAGE) && address < USER_SPACE;
        if is_own && is_valid && size <= LARGEST_CHECKED_UNMAPPING {
            let (range, context) = (address..address + size.next_multiple_of(PAGE), self.context());
            self.forget_objects(range.clone());
            let mut outcome = race::Outcome::default();
            races.free(&mut self.thread.race, range.clone(), context, &mut outcome);
            // The call may yet fail, and leave the memory in use.
            races.discard(range);
            for conflict in outcome.conflicts.into_iter().filter(|conflict| conflict.earlier != Earlier::Free)
            {
                self.report_conflict(Later::free(Access { kind: Kind::Write, address, size }), conflict);
            }
        }
    }

    /// The handler has no symbol in a stripped library, so it is found as it is installed.
    fn hook_setxid_handler(&mut self, action: GuestAddr) {
        let mut modules = lock(&self.detector.modules);
        if let Ok(handler) = memory::read_u64(action).map(GuestAddr)
            && let Some((function, _)) = Function::named(SETXID_HANDLER)
            && modules.is_runtime(handler)
        {
            modules.place(handler, function);
        }
    }
}
