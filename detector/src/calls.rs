//! Acts on the rows of [`crate::functions`] as hooked functions start and end.

use locks::Attempt;
use race::Access;
use reports::{LockKind, Misuse, What};
use vm::{Call, GuestAddr, memory, with_vector_state_saved};

use crate::access::race_kind;
use crate::event::Event;
use crate::functions::{Function, Meaning, Size};
use crate::sync::{Awaited, Key};
use crate::{contracts, lock};

/// Addresses that stand for the hidden states. Nothing reads or writes them.
static HIDDEN_STATES: [u64; 256] = [0; 256];

/// The function whose hidden state an address stands for.
pub(crate) fn hidden_state_at(address: u64) -> Option<&'static str> {
    let index = address.checked_sub(HIDDEN_STATES.as_ptr() as u64)? / 8;
    contracts::HIDDEN_STATE.get(index as usize).map(|&(_, state)| state)
}

impl Size {
    #[inline]
    fn of(self, args: &[u64; 6]) -> u64 {
        let arg = |position: u8| args[usize::from(position)];
        match self {
            Self::Of(size) => arg(size),
            Self::Product(count, size) => arg(count).saturating_mul(arg(size)),
            Self::Pages(size) => arg(size).saturating_add(4095) & !4095,
        }
    }
}

impl Event<'_, '_> {
    #[inline]
    pub fn enter(&mut self, call: &mut Call) {
        let args = &call.args;
        let object = Key::Native(args[0]);
        match Function(call.tag).meaning() {
            Meaning::Contract(contract) => contract.accesses(args, |kind, address, size| {
                self.plain(Access { kind: race_kind(kind), address: address.0, size });
            }),
            Meaning::Free => drop(self.free(args[0])),
            Meaning::Reallocate(_) => call.note = self.free(args[0]).unwrap_or(0),
            Meaning::Lock(kind @ LockKind::Spinlock, mode, Attempt::Blocking) => {
                self.spin_for(object, kind, mode)
            }
            Meaning::Lock(kind, mode, _) => self.thread.awaits = Some(Awaited::Lock(object, kind, mode)),
            Meaning::Unlock(kind) => self.unlock(object, kind),
            Meaning::Init(LockKind::Barrier) => self.init_barrier(object, args[2] as u32),
            Meaning::Init(kind) => self.init(object, kind),
            Meaning::Destroy(kind) => self.destroy(object, kind),
            Meaning::ConditionWait => call.note = self.begin_wait(object, Key::Native(args[1])).into(),
            Meaning::Notify { all } => self.notify(object, all),
            Meaning::BarrierWait => self.arrive(object),
            Meaning::SemaphorePost => self.signal(object),
            Meaning::SemaphoreWait => self.await_post(object),
            Meaning::Aside => self.step_aside(true),
            Meaning::Once => self.begin_once(args[0]),
            Meaning::Annotation(annotation) => self.annotation_called(Function(call.tag), annotation, args),
            Meaning::UnlockStream => self.signal(Key::Stream(args[0])),
            Meaning::CreateThread { start } => {
                self.thread.starting = Some(GuestAddr(args[usize::from(start)]))
            }
            Meaning::Join { .. } => call.note = self.begin_join(GuestAddr(args[0])),
            Meaning::UseThread => drop(self.thread_meant_by(GuestAddr(args[0]), What::Call)),
            Meaning::TakeCallbacks(guard) => self.hook_callbacks(guard, args),
            Meaning::Callback(guard) => call.note = self.begin_callback(guard, args).into(),
            Meaning::LendResults => {
                for &word in &args[..2] {
                    self.detector.annotations.lend_to_library(word..word.saturating_add(8));
                }
            }
            Meaning::LendBuffer { buffer, size } => {
                let (start, size) = (
                    args[usize::from(buffer)],
                    size.map_or(libc::BUFSIZ.into(), |size| args[usize::from(size)]),
                );
                self.detector.annotations.lend_to_library(start..start.saturating_add(size));
            }
            Meaning::Syscall if args[0] as i64 == libc::SYS_futex => self.futex([args[1], args[2]]),
            Meaning::HiddenState(kind, index) => {
                let address = &raw const HIDDEN_STATES[usize::from(index)] as u64;
                self.plain(Access { kind, address, size: 8 });
            }
            _ => {}
        }
    }

    /// An opaque function has written through a pointer that the program gave it, unless that is null.
    fn stored_result(&mut self, address: u64, size: u8) {
        if address != 0 && self.detector.is_threaded() {
            self.plain(Access { kind: race::Kind::Write, address, size: size.into() });
        }
    }

    #[inline]
    pub fn leave(&mut self, call: &Call, result: Option<u64>) {
        let (function, args) = (Function(call.tag), &call.args);
        let (object, status) = (Key::Native(args[0]), result.map(|result| result as i32));
        self.stop_waiting();
        match (function.meaning(), result) {
            (Meaning::Allocate(size), Some(block)) => self.allocate(block, size.of(args)),
            (Meaning::AllocateInto(size), _) if status == Some(0) => {
                self.allocate(memory::read_u64(GuestAddr(args[0])).unwrap_or(0), size.of(args));
            }
            // The old block stays when there is no room for a new one.
            (Meaning::Reallocate(size), Some(0)) if size.of(args) != 0 => self.allocate(args[0], call.note),
            (Meaning::Reallocate(size), Some(block)) => self.allocate(block, size.of(args)),
            (Meaning::UsableSize, Some(size)) => self.widen(args[0], size),
            (Meaning::Lock(kind, mode, attempt), _) if matches!(status, Some(0 | libc::EOWNERDEAD)) => {
                self.locked(object, kind, mode, attempt);
            }
            // glibc answers so to a try by the owner of some mutexes, which is a legal way to ask.
            (Meaning::Lock(..), _)
                if status == Some(libc::EDEADLK) && function.name() == Some("pthread_mutex_trylock") => {}
            (Meaning::Lock(kind, ..), Some(error)) => self.lock_refused(object, kind, error as i32),
            // The mutex is taken again after a time-out or a cancellation too.
            (Meaning::ConditionWait, _) => {
                self.end_wait(object, Key::Native(args[1]), call.note != 0);
                if status == Some(libc::EINVAL) {
                    self.report_misuse(Misuse::CallFailed, What::Wait, object, LockKind::Condition, None);
                }
            }
            (Meaning::BarrierWait, _) => self.depart(),
            (Meaning::SemaphoreWait, _) if status == Some(0) => self.take_post(object),
            (Meaning::SemaphoreValue, _) if status == Some(0) => {
                self.notice_post(object);
                self.stored_result(args[1], size_of::<i32>() as u8);
            }
            (Meaning::Aside, _) => self.step_aside(false),
            (Meaning::Once, Some(_)) => self.receive(object),
            (Meaning::Callback(guard), _) if call.note != 0 => self.end_callback(guard, args),
            (Meaning::LockStream, _) => self.receive(Key::Stream(args[0])),
            (Meaning::CreateThread { .. }, _) => self.thread.starting = None,
            (Meaning::Join { result }, _) if status == Some(0) => {
                self.joined(call.note);
                self.stored_result(args[1], result);
            }
            (Meaning::Join { .. }, _)
                if matches!(status, Some(libc::EDEADLK | libc::EINVAL | libc::ESRCH)) =>
            {
                self.report_bad_thread(What::Join)
            }
            (Meaning::UseThread, _) if status == Some(libc::EINVAL) => self.report_bad_thread(What::Call),
            (Meaning::Annotation(annotation), Some(handle)) => self.annotation_returned(annotation, handle),
            (Meaning::NameThread, _) if status == Some(0) => {
                self.name_thread(Some(GuestAddr(args[0])), GuestAddr(args[1]))
            }
            (Meaning::TakeWork, Some(result)) => self.took_work(result as u8 != 0),
            (Meaning::OpenLibrary, Some(handle @ 1..)) => self.opened_library(handle),
            (_, Some(address)) => {
                if let Some(function) = function.resolved() {
                    with_vector_state_saved(|| {
                        lock(&self.detector.modules).place(GuestAddr(address), function)
                    });
                }
            }
            _ => {}
        }
    }

    fn step_aside(&mut self, begin: bool) {
        self.thread.is_aside = begin;
        self.ignore_accesses(begin);
    }
}
