//! Mutexes, read-write locks and spin locks.
//!
//! Invariant: a lock's holders are the threads that have it in their [`locks::Held`], until it is misused.

use locks::{Attempt, Hold, LockId, Mode, Release, Site};
use race::{AtomicHistory, Clock, Context, Kind};
use reports::{LockKind, Misuse, What};
use smallvec::SmallVec;
use vm::{GuestAddr, StackId, ThreadId, with_vector_state_saved};

use super::conditions::Waiters;
use super::layout::MutexState;
use super::{Key, Object};
use crate::event::Event;
use crate::lock;
use crate::report::Step;

pub(crate) struct Lock {
    pub id: LockId,
    pub kind: LockKind,
    /// What writers have released, which everyone acquires, and what readers have, which writers do.
    pub(super) written: Clock,
    pub(super) read: Option<Box<Clock>>,
    pub(super) holders: SmallVec<[Holder; 1]>,
    pub(super) waiters: Waiters,
    /// The holds that its end has to come after.
    pub(super) uses: AtomicHistory,
    pub(super) origin: Origin,
    /// A misuse has left its holders unknown, so a stray unlock may be no further mistake.
    pub(super) is_spoilt: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Origin {
    /// The program uses it through the C library or annotations.
    Program,
    /// It orders nothing. The C library's own locks would otherwise hide races.
    Inner,
    /// It is from Rust's `std`, where it is safe to leak a guard and then drop the lock.
    Rust,
}

#[derive(Clone, Copy)]
pub(crate) struct Holder {
    pub thread: ThreadId,
    pub mode: Mode,
    pub stack: StackId,
}

impl Holder {
    pub fn step(self) -> Step {
        Step { what: What::Lock, thread: self.thread, stack: self.stack }
    }
}

/// What an unlock found.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Unlocked {
    Done,
    /// Only one level of a recursive hold was undone.
    Partly,
    NotHeld,
    /// It is held, but as another kind of lock.
    WrongKind,
}

impl Event<'_, '_> {
    #[inline(never)]
    pub(super) fn new_lock(&self, key: Key, kind: LockKind) -> Lock {
        let is_inner =
            |address| with_vector_state_saved(|| lock(&self.detector.modules).is_library_lock(address));
        Lock {
            id: self.detector.order.new_id(),
            kind,
            written: Clock::default(),
            read: None,
            holders: SmallVec::new(),
            waiters: Waiters::default(),
            uses: AtomicHistory::default(),
            origin: match key {
                Key::Native(address) if is_inner(GuestAddr(address)) => Origin::Inner,
                _ => Origin::Program,
            },
            is_spoilt: false,
        }
    }

    #[inline]
    pub fn locked(&mut self, key: Key, kind: LockKind, mode: Mode, attempt: Attempt) {
        let holder = Holder { thread: self.thread.id, mode, stack: self.guest.stack() };
        let id = self.with_object(key, |event, object| {
            if !matches!(object, Some(Object::Lock(lock)) if lock.kind == kind) {
                event.adopt(key, kind, object);
            }
            let Some(Object::Lock(lock)) = object else { return None };
            if lock.origin == Origin::Inner {
                return None;
            }
            event.acquire(&lock.written);
            if mode == Mode::Exclusive {
                lock.read.iter().for_each(|read| event.acquire(read));
            }
            if lock.holders.is_empty() && !lock.is_spoilt {
                lock.holders.push(holder);
            } else {
                event.join_holders(key, lock, holder);
            }
            Some(lock.id)
        });
        let Some(id) = id.flatten() else { return };
        self.touch(key);
        // So that a report can tell the accesses under the lock from those just before it.
        self.detector.races.tick(&mut self.thread.race);
        let hold = Hold { lock: id, address: key.address(), mode, site: Site(holder.stack.0) };
        if let Some(nesting) = self.thread.held.acquire(hold, attempt, self.thread.race.time()) {
            self.nested(nesting);
        }
    }

    /// A lock is used for the first time, or in memory that a lone thread has put to a new use.
    #[inline(never)]
    fn adopt(&mut self, key: Key, kind: LockKind, object: &mut Option<Object>) {
        match object {
            // Annotations need not say in advance that a lock can have readers.
            Some(Object::Lock(lock)) if !key.is_native() => {
                lock.kind = if lock.kind == LockKind::Rwlock { lock.kind } else { kind };
            }
            _ => {
                let old = object.replace(Object::Lock(self.new_lock(key, kind)));
                old.into_iter().for_each(|old| self.object_died(old));
            }
        }
    }

    #[inline(never)]
    fn join_holders(&mut self, key: Key, lock: &mut Lock, new: Holder) {
        let is_own = |holder: &Holder| holder.thread == new.thread;
        // While there is one thread, a static initialiser can overwrite a held mutex unseen.
        let was_overwritten = !self.detector.is_threaded()
            && key.is_native()
            && lock.kind == LockKind::Mutex
            && !MutexState::read(key.address()).is_relocked;
        // Another process, or a thread that died, may have let go unseen.
        lock.holders
            .retain(|holder| if is_own(holder) { !was_overwritten } else { !holder.mode.excludes(new.mode) });
        if !lock.holders.iter().any(is_own) {
            lock.holders.push(new);
            self.thread.held.remove(lock.id, self.thread.race.time());
        }
    }

    #[inline]
    pub(super) fn let_go(&mut self, key: Key, kind: LockKind) -> Unlocked {
        let unlocked = self.with_object(key, |event, object| {
            let Some(Object::Lock(lock)) = object else { return Unlocked::NotHeld };
            if lock.origin == Origin::Inner {
                return Unlocked::Done;
            }
            let own = lock.holders.iter().position(|holder| holder.thread == event.thread.id);
            let shared = own.is_some_and(|own| lock.holders[own].mode == Mode::Shared);
            if let Some(own) = own {
                let taken = Context(lock.holders[own].stack.0);
                event.detector.races.record_atomic(
                    &event.thread.race,
                    &mut lock.uses,
                    Kind::Read,
                    super::MARKED_BYTES as u8,
                    taken,
                );
            }
            event.release(if shared { lock.read.get_or_insert_default() } else { &mut lock.written });
            match (own, event.thread.held.release(lock.id, event.thread.race.time())) {
                (Some(_), Release::StillHeld(_)) => Unlocked::Partly,
                (Some(own), _) => {
                    lock.holders.swap_remove(own);
                    if lock.kind == kind || !key.is_native() { Unlocked::Done } else { Unlocked::WrongKind }
                }
                (None, _) => Unlocked::NotHeld,
            }
        });
        unlocked.unwrap_or(Unlocked::Done)
    }

    #[inline]
    pub fn unlock(&mut self, key: Key, kind: LockKind) {
        match self.let_go(key, kind) {
            Unlocked::Done | Unlocked::Partly => {}
            unlocked => self.unlocked_wrongly(key, kind, unlocked),
        }
    }

    #[inline(never)]
    fn unlocked_wrongly(&mut self, key: Key, kind: LockKind, unlocked: Unlocked) {
        if unlocked == Unlocked::WrongKind {
            return self.report_misuse(Misuse::WrongKind, What::Unlock, key, kind, None);
        }
        // In glibc this function also initialises a spin lock, which is wrong only if that is held.
        if kind == LockKind::Spinlock && self.holders(key).is_empty() {
            return self
                .with_object(key, |event, object| {
                    if let Some(Object::Lock(lock)) = object {
                        event.refresh_lock(lock);
                    }
                })
                .unwrap_or_default();
        }
        let classes = [Misuse::UnlockUnlocked, Misuse::UnlockForeign, Misuse::UnlockInvalid];
        if let Some((class, holder)) = self.explain_not_held(key, classes) {
            self.report_misuse(class, What::Unlock, key, kind, holder);
        }
    }

    /// This thread has let go of a lock that it did not hold. Returns the class of that mistake, if it is one.
    pub(super) fn explain_not_held(
        &mut self,
        key: Key,
        [unlocked, foreign, invalid]: [Misuse; 3],
    ) -> Option<(Misuse, Option<Step>)> {
        let (class, holder) = self.with_object(key, |_, object| match object {
            Some(Object::Lock(lock)) => {
                let holder = lock.holders.last().map(|holder| holder.step());
                let is_refused = key.is_native()
                    && lock.kind == LockKind::Mutex
                    && MutexState::read(key.address()).checks_owner;
                let was_spoilt = lock.is_spoilt;
                if holder.is_some() && !is_refused {
                    lock.holders.pop();
                    lock.is_spoilt = true;
                }
                (!was_spoilt).then_some((if holder.is_some() { foreign } else { unlocked }, holder))
            }
            Some(Object::Condition(_) | Object::Barrier(_) | Object::Signal(_)) => Some((invalid, None)),
            _ => Some((unlocked, None)),
        })??;
        // A holder that has exited was reported then, and one that a `fork` left behind cannot let go.
        let is_orphan = holder.is_some_and(|holder| !self.is_live(holder.thread));
        (!is_orphan && !self.is_shared_with_processes(key)).then_some((class, holder))
    }

    /// What other processes do with such an object is out of sight.
    pub(super) fn is_shared_with_processes(&self, key: Key) -> bool {
        self.guest.mapping_at(GuestAddr(key.address())).is_some_and(|mapping| mapping.shared)
    }

    /// A call has come back without the lock.
    #[inline(never)]
    pub fn lock_refused(&mut self, key: Key, kind: LockKind, error: i32) {
        match error {
            libc::EDEADLK => {
                let holder = self.holders(key).first().map(|holder| holder.step());
                self.report_misuse(Misuse::Relock, What::Lock, key, kind, holder);
            }
            libc::EINVAL => {
                let is_destroyed = kind == LockKind::Mutex && MutexState::read(key.address()).is_destroyed;
                let class = if is_destroyed { Misuse::Uninitialised } else { Misuse::CallFailed };
                self.report_misuse(class, What::Lock, key, kind, None);
                self.spoil(key, kind);
            }
            _ => {}
        }
    }

    fn spoil(&mut self, key: Key, kind: LockKind) {
        self.with_object(key, |event, object| {
            if let Object::Lock(lock) = object.get_or_insert_with(|| Object::Lock(event.new_lock(key, kind)))
            {
                lock.is_spoilt = true;
            }
        });
    }

    /// Only the program's word says that its own lock excludes anyone, so that is checked.
    pub fn annotated_lock_granted(&mut self, address: u64, kind: LockKind, mode: Mode, attempt: Attempt) {
        let key = Key::AnnotatedLock(address);
        let rival = self.holders(key).into_iter().find(|holder| {
            holder.thread != self.thread.id && holder.mode.excludes(mode) && self.is_live(holder.thread)
        });
        if let Some(rival) = rival {
            self.report_misuse(Misuse::ImpossibleGrant, What::Lock, key, kind, Some(rival.step()));
            self.spoil(key, kind);
        }
        self.locked(key, kind, mode, attempt);
    }

    /// The program wants to hear of the races that this mutex happens to order.
    pub fn disregard_mutex(&mut self, address: u64) {
        let key = Key::Native(address);
        let inner = Lock { origin: Origin::Inner, ..self.new_lock(key, LockKind::Mutex) };
        self.replace(key, Some(Object::Lock(inner)));
        self.touch(key);
    }

    pub(super) fn holders(&mut self, key: Key) -> SmallVec<[Holder; 1]> {
        let holders = self.with_object(key, |_, object| match object {
            Some(Object::Lock(lock)) => lock.holders.clone(),
            _ => SmallVec::new(),
        });
        holders.unwrap_or_default()
    }

    /// Lets go of every level of an annotated lock. Returns the hold, and how many levels there were.
    pub fn suspend_hold(&mut self, address: u64) -> Option<(Hold, u32)> {
        let key = Key::AnnotatedLock(address);
        let id = self.with_object(key, |_, object| match object {
            Some(Object::Lock(lock)) => Some(lock.id),
            _ => None,
        })??;
        let suspended = (self.thread.held.get(id)?, self.thread.held.count(id));
        while self.let_go(key, LockKind::Mutex) == Unlocked::Partly {}
        Some(suspended)
    }

    /// The thread ends.
    pub fn abandon_locks(&mut self) {
        for hold in self.thread.held.iter().collect::<Vec<_>>() {
            for key in [Key::Native(hold.address), Key::AnnotatedLock(hold.address)] {
                let left = self.with_object(key, |event, object| {
                    let Some(Object::Lock(lock)) = object else { return None };
                    let own = lock
                        .holders
                        .iter()
                        .find(|holder| lock.id == hold.lock && holder.thread == event.thread.id)?;
                    let is_robust = key.is_native()
                        && lock.kind == LockKind::Mutex
                        && MutexState::read(hold.address).is_robust;
                    let left = (!is_robust && !lock.is_rust()).then_some((lock.kind, own.step()));
                    event.release(&mut lock.written);
                    left
                });
                if let Some((kind, taken)) = left.flatten().filter(|_| !self.is_shared_with_processes(key)) {
                    self.report_misuse(Misuse::ExitHoldingLock, What::Exit, key, kind, Some(taken));
                }
            }
        }
    }
}

impl Lock {
    /// Whether atomic instructions on its word are the lock's own.
    #[inline]
    pub fn is_rust(&self) -> bool {
        self.origin == Origin::Rust
    }
}
