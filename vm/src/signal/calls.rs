//! The system calls that change how signals reach the guest.

use std::sync::atomic::Ordering::Relaxed;

use syscalls::{Errno, Sysno};

use super::actions::{Action, SIGNALS};
use super::frame::Saved;
use super::{FAULTS, Raised, UNBLOCKABLE, bit, host};
use crate::cpu::mailbox;
use crate::host::call::{SysResult, call};
use crate::thread::Thread;
use crate::{GuestAddr, Tool, lock, memory};

/// The `SA_` flags that the kernel keeps.
const KNOWN_FLAGS: u64 = 0xdc00_0807;

fn read_optional<const N: usize>(pointer: u64) -> Result<Option<[u64; N]>, Errno> {
    Ok(if pointer == 0 { None } else { Some(memory::read_words(GuestAddr(pointer))?) })
}

fn write_optional<const N: usize>(pointer: u64, words: [u64; N]) -> SysResult {
    if pointer != 0 {
        memory::write_words(GuestAddr(pointer), words)?;
    }
    Ok(0)
}

impl<T: Tool> Thread<T> {
    pub fn sigaction(&mut self, [signal, new, old, mask_size, ..]: [u64; 6]) -> SysResult {
        let signal = signal as i32;
        if mask_size != 8 {
            return Err(Errno::EINVAL);
        }
        let new = read_optional(new)?;
        if !SIGNALS.contains(&signal) || new.is_some() && UNBLOCKABLE & bit(signal) != 0 {
            return Err(Errno::EINVAL);
        }
        let mut actions = lock(&self.vcpu.process.actions);
        let before = actions.get(signal);
        if let Some([handler, flags, restorer, mask]) = new {
            let action = Action { handler, flags: flags & KNOWN_FLAGS, restorer, mask: mask & !UNBLOCKABLE };
            actions.set(signal, action);
            drop(actions);
            if FAULTS & bit(signal) != 0 && action.is_handler() {
                self.expect_faults(action.has(libc::SA_ONSTACK));
            }
        }
        write_optional(old, [before.handler, before.flags, before.restorer, before.mask])
    }

    /// A handler may look at flags that code translated so far does not keep.
    fn expect_faults(&mut self, on_alternate_stack: bool) {
        let engine = self.vcpu.engine;
        let first = !engine.fault_handlers[usize::from(!on_alternate_stack)].swap(true, Relaxed);
        if first {
            self.empty_cache();
        }
    }

    pub fn sigprocmask(&mut self, [how, new, old, mask_size, ..]: [u64; 6]) -> SysResult {
        if mask_size != 8 {
            return Err(Errno::EINVAL);
        }
        let before = host::guest_mask();
        if let Some([set]) = read_optional(new)? {
            let mask = match how as i32 {
                libc::SIG_BLOCK => before | set,
                libc::SIG_UNBLOCK => before & !set,
                libc::SIG_SETMASK => set,
                _ => return Err(Errno::EINVAL),
            };
            host::try_set_mask(mask & !UNBLOCKABLE)?;
        }
        write_optional(old, [before])
    }

    /// A fault signal that is sent while the guest blocks it waits with us, not in the kernel.
    pub fn sigpending(&self, args @ [set, size, ..]: [u64; 6]) -> SysResult {
        call(Sysno::rt_sigpending, args)?;
        if size == 8 {
            write_optional(set, [memory::read_u64(GuestAddr(set))? | mailbox().held.load(Relaxed)])?;
        }
        Ok(0)
    }

    /// `rt_sigtimedwait`, if it asks for such a signal.
    pub fn take_held_signal(&self, [set, info, ..]: [u64; 6]) -> Option<SysResult> {
        let wanted = mailbox().held.load(Relaxed) & memory::read_u64(GuestAddr(set)).ok()?;
        let signal = SIGNALS.into_iter().find(|&signal| wanted & bit(signal) != 0)?;
        mailbox().held.fetch_and(!bit(signal), Relaxed);
        // Who sent it is forgotten, so it reads as `SI_USER` from nobody.
        let mut words = [0; 16];
        words[0] = signal as u64;
        Some(write_optional(info, words).map(|_| signal as u64))
    }

    pub fn sigaltstack(&mut self, [new, old, ..]: [u64; 6]) -> SysResult {
        let sp = self.vcpu.sp();
        let before = self.vcpu.alternate_stack.describe(sp);
        if let Some(new) = read_optional(new)? {
            self.vcpu.alternate_stack.change(new, sp)?;
        }
        write_optional(old, before)
    }

    /// Fails, having changed nothing, only if another signal has to be delivered first.
    pub fn sigreturn(&mut self) -> Result<(), Errno> {
        let frame = self.vcpu.sp() - 8;
        let Ok(saved) = Saved::read(frame) else {
            self.raise(Raised::general_protection());
            return Ok(());
        };
        host::try_set_mask(saved.mask() & !UNBLOCKABLE)?;
        let frames = self.vcpu.frames();
        let boundary = frames.iter().position(|entry| entry.is_boundary() && entry.sp == frame);
        if let Some(boundary) = boundary.filter(|boundary| boundary + 2 < frames.len()) {
            self.drop_frames(boundary + 2);
        }
        saved.restore(&mut self.vcpu);
        Ok(())
    }
}
