//! Turns a fault or a caught signal into a run of the guest's handler, or into its death.

use super::actions::{Action, DEFAULT};
use super::{DISMISSALS, FAREWELLS, UNBLOCKABLE, bit, frame, host};
use crate::cache::Origin;
use crate::cpu::{RSI, mailbox};
use crate::gate::CodeAddr;
use crate::host::thread::set_gs_base;
use crate::launch::internal_error;
use crate::sites::{Mode, SiteId};
use crate::stacks::Frame;
use crate::thread::Thread;
use crate::tool::Ending;
use crate::{GuestAddr, Tool, lock};

const ILL_ILLOPN: i32 = 2;
const SEGV_MAPERR: i32 = 1;
const SEGV_ACCERR: i32 = 2;
/// The word of a `siginfo_t` that holds a fault's address, or a sender's process id.
const SOURCE: usize = 2;

/// A signal, with what its frame says of it.
pub(crate) struct Raised {
    pub(super) info: [u64; 16],
    pub(super) error: u64,
    pub(super) trap: u64,
    pub(super) cr2: u64,
}

impl Raised {
    fn new(signal: i32, code: i32, address: GuestAddr, trap: u64) -> Self {
        let mut info = [0; 16];
        info[..3].copy_from_slice(&[signal as u64, code as u64, address.0]);
        Self { info, error: 0, trap, cr2: 0 }
    }

    pub fn general_protection() -> Self {
        Self::new(libc::SIGSEGV, libc::SI_KERNEL, GuestAddr(0), 13)
    }

    pub fn illegal(pc: GuestAddr) -> Self {
        Self::new(libc::SIGILL, ILL_ILLOPN, pc, 6)
    }

    /// `call` holds the architecture above the number, and `pc` is past the instruction.
    pub fn bad_call(pc: GuestAddr, call: u64, detail: u32) -> Self {
        const SYS_SECCOMP: i32 = 1;
        let mut raised = Self::new(libc::SIGSYS, SYS_SECCOMP, pc, 0);
        raised.info[0] |= u64::from(detail) << 32;
        raised.info[SOURCE + 1] = call;
        raised
    }

    pub fn fetch(address: GuestAddr, mapped: bool) -> Self {
        const USER_FETCH: u64 = 0x14;
        if !matches!(address.0 as i64 >> 47, 0 | -1) {
            return Self::general_protection();
        }
        let raised = Self::new(libc::SIGSEGV, if mapped { SEGV_ACCERR } else { SEGV_MAPERR }, address, 14);
        Self { error: USER_FETCH | u64::from(mapped), cr2: address.0, ..raised }
    }

    pub(super) fn signal(&self) -> i32 {
        self.info[0] as i32
    }
}

impl<T: Tool> Thread<T> {
    /// Returns whether the fault was in our own check, and the thread goes on in the same block.
    pub fn recover_from_fault(&mut self) -> bool {
        let fault = host::last_fault();
        // A trap reports the instruction after the one that caused it.
        let trapped = fault.info[0] as i32 == libc::SIGTRAP || fault.trap == 4;
        let origin = lock(&self.vcpu.engine.cache).origin(CodeAddr(fault.rip - u64::from(trapped)));
        match origin {
            Some((Origin::Check { resume }, _)) if !trapped => {
                (self.vcpu.cpu.address, self.vcpu.cpu.next) = (fault.r11, resume.0);
                true
            }
            Some((Origin::Guest { pc, len, mode, rsi_in_r11 }, exact)) if exact || trapped => {
                (self.vcpu.pc, self.vcpu.mode) = (if trapped { pc + len.into() } else { pc }, mode);
                if rsi_in_r11 {
                    self.vcpu.cpu.gpr[RSI] = fault.r11;
                }
                set_gs_base(self.vcpu.cpu.fs_base);
                let mut raised =
                    Raised { info: fault.info, error: fault.error, trap: fault.trap, cr2: fault.cr2 };
                if raised.info[SOURCE] == fault.rip {
                    raised.info[SOURCE] = self.vcpu.pc.0;
                }
                self.raise(raised);
                false
            }
            _ => internal_error(format_args!(
                "signal {} in emitted code at {:#x}",
                fault.info[0] as i32, fault.rip
            )),
        }
    }

    /// Delivers a signal that the instruction at `pc` caused. It cannot be blocked or ignored.
    pub fn raise(&mut self, raised: Raised) {
        let (number, address) = (raised.signal(), Some(GuestAddr(raised.info[SOURCE])));
        let action = lock(&self.vcpu.process.actions).get(number);
        if !action.is_handler() || host::guest_mask() & bit(number) != 0 {
            self.end_process(Ending::Signal { number, address, crashed: true });
        }
        host::block_all();
        self.run_handler(&raised, action, host::guest_mask());
        host::restore_mask();
    }

    pub fn deliver_pending(&mut self) {
        let (number, info) = host::pending();
        let action = lock(&self.vcpu.process.actions).get(number);
        let temporary_mask = self.vcpu.temporary_mask.take();
        if action.is_handler() {
            let (tool, state, mut guest) = self.event(self.here());
            tool.signalled(state, number, &mut guest);
            let raised = Raised { info, error: 0, trap: 0, cr2: 0 };
            self.run_handler(&raised, action, temporary_mask.unwrap_or_else(host::guest_mask));
        } else if action.handler == DEFAULT && FAREWELLS & bit(number) != 0 {
            let own = info[1] as i32 == libc::SI_TKILL && info[SOURCE] as u32 == std::process::id();
            let crashed = own && DISMISSALS & bit(number) == 0;
            self.end_process(Ending::Signal { number, address: None, crashed });
        } else if action.handler == DEFAULT {
            // The handler went away after the signal was caught.
            host::send_to_self(number);
        }
        self.vcpu.in_call = None;
        host::release_pending();
    }

    /// Signals are blocked on the host. `base_mask` is what the handler's own mask adds to.
    fn run_handler(&mut self, raised: &Raised, action: Action, base_mask: u64) {
        let (signal, interrupted, sp) = (raised.signal(), self.here(), self.vcpu.sp());
        let Ok(frame) = frame::push(&mut self.vcpu, raised, &action, host::guest_mask()) else {
            if signal == libc::SIGSEGV {
                self.end_process(Ending::Signal { number: signal, address: Some(sp), crashed: true });
            }
            return self.raise(Raised::general_protection());
        };
        if action.has(libc::SA_RESETHAND) {
            lock(&self.vcpu.process.actions).set(signal, Action { handler: DEFAULT, ..action });
        }
        let own = if action.has(libc::SA_NODEFER) { 0 } else { bit(signal) };
        mailbox()
            .mask
            .store((base_mask | action.mask | own) & !UNBLOCKABLE, std::sync::atomic::Ordering::Relaxed);

        let (landing, vcpu) = (self.vcpu.engine.stubs.wrong_return, &mut self.vcpu);
        vcpu.shadow.push(vcpu.cpu, Frame::new(interrupted, sp - 8, landing));
        vcpu.shadow.push(vcpu.cpu, Frame::new(SiteId::BOUNDARY, frame, landing));
        (vcpu.pc, vcpu.mode) = (GuestAddr(action.handler), Mode::Observed);
    }
}
