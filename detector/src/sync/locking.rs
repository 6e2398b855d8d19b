//! Mutexes, read-write locks and spin locks.

use std::sync::atomic::Ordering::Relaxed;

use locks::{Attempt, Hold, LockId, Mode, Release, Site};
use race::Clock;
use reports::{LockKind, Misuse, What};
use smallvec::SmallVec;
use vm::{GuestAddr, StackId, ThreadId, with_vector_state_saved};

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
    /// It may be in the lock order.
    pub(super) nested: bool,
    pub(super) origin: Origin,
    /// Its holder may die.
    pub(super) robust: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Origin {
    /// The program uses it through the C library or annotations.
    Program,
    /// It is one of the C library's own, which order nothing or they would hide races.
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
pub(super) enum Unlocked {
    Done,
    /// Only one level of a recursive hold was undone.
    Partly,
    NotHeld(LockKind, Option<Holder>),
}

impl Event<'_, '_> {
    pub(super) fn new_lock(&self, key: Key, kind: LockKind) -> Lock {
        let id = LockId(self.detector.locks_created.fetch_add(1, Relaxed) + 1);
        Lock {
            id,
            kind,
            written: Clock::default(),
            read: None,
            holders: SmallVec::new(),
            nested: false,
            origin: Origin::Program,
            robust: false,
        }
        .placed(key, self)
    }

    #[inline]
    pub fn locked(&mut self, key: Key, kind: LockKind, mode: Mode, attempt: Attempt) {
        let stack = self.guest.stack();
        let hold = self.with_object(key, |event, object| {
            if !matches!(object, Some(Object::Lock(_))) {
                *object = Some(Object::Lock(event.new_lock(key, kind)));
            }
            let Some(Object::Lock(lock)) = object.as_mut().filter(|object| !object.is_inner_lock()) else {
                return None;
            };
            event.acquire(&lock.written);
            if mode == Mode::Exclusive {
                lock.read.iter().for_each(|read| event.acquire(read));
            }
            // Another process, or a thread that died, may have let go unseen.
            lock.holders.retain(|holder| holder.thread == event.thread.id || !holder.mode.excludes(mode));
            if lock.holders.iter().all(|holder| holder.thread != event.thread.id) {
                lock.holders.push(Holder { thread: event.thread.id, mode, stack });
                event.thread.held.remove(lock.id, event.thread.race.time());
            }
            lock.nested |= !event.thread.held.is_empty();
            Some(Hold { lock: lock.id, address: key.address(), mode, site: Site(stack.0) })
        });
        let Some(hold) = hold.flatten() else { return };
        self.touch(key);
        // So that a report can tell the accesses under the lock from those just before it.
        self.detector.races.tick(&mut self.thread.race);
        if let Some(nesting) = self.thread.held.acquire(hold, attempt, self.thread.race.time()) {
            self.nested(nesting);
        }
    }

    #[inline(never)]
    fn nested(&mut self, nesting: locks::Nesting) {
        self.thread.has_nested = true;
        let detector = self.detector;
        let cycle = with_vector_state_saved(|| {
            let concurrent = |a: &_, b: &_| lock(&detector.threads).are_concurrent(*a, *b);
            lock(&detector.order).record(
                locks::ThreadId(self.thread.id.0),
                nesting,
                self.thread.stamp(),
                concurrent,
            )
        });
        cycle.inspect(|cycle| self.report_cycle(cycle));
    }

    #[inline]
    pub(super) fn let_go(&mut self, key: Key) -> Unlocked {
        let unlocked = self.with_object(key, |event, object| {
            let Some(Object::Lock(lock)) = object else { return Unlocked::NotHeld(LockKind::Mutex, None) };
            if lock.origin == Origin::Inner {
                return Unlocked::Done;
            }
            let own = lock.holders.iter().position(|holder| holder.thread == event.thread.id);
            let shared = own
                .or((!lock.holders.is_empty()).then_some(0))
                .is_some_and(|at| lock.holders[at].mode == Mode::Shared);
            event.release(if shared { lock.read.get_or_insert_default() } else { &mut lock.written });
            lock.nested |= event.thread.has_nested;
            match (own, event.thread.held.release(lock.id, event.thread.race.time())) {
                (Some(_), Release::StillHeld(_)) => Unlocked::Partly,
                (Some(own), _) => {
                    lock.holders.swap_remove(own);
                    Unlocked::Done
                }
                // It was taken before the second thread started, when no instruction was watched.
                (None, _) if lock.is_rust() => Unlocked::Done,
                (None, _) => Unlocked::NotHeld(lock.kind, lock.holders.pop()),
            }
        });
        unlocked.unwrap_or(Unlocked::Done)
    }

    #[inline]
    pub fn unlock(&mut self, key: Key, must_be_held: bool) {
        match self.let_go(key) {
            Unlocked::NotHeld(kind, holder) if must_be_held => self.unlocked_wrongly(key, kind, holder),
            Unlocked::NotHeld(..) => self.replace(key, None),
            _ => {}
        }
    }

    #[inline(never)]
    fn unlocked_wrongly(&mut self, key: Key, kind: LockKind, holder: Option<Holder>) {
        if !self.is_shared_with_processes(key) {
            let class = if holder.is_some() { Misuse::UnlockForeign } else { Misuse::UnlockUnlocked };
            self.report_misuse(class, What::Unlock, key, kind, holder.map(Holder::step));
        }
    }

    /// What other processes do with such an object is out of sight.
    pub(super) fn is_shared_with_processes(&self, key: Key) -> bool {
        self.guest.mapping_at(GuestAddr(key.address())).is_some_and(|mapping| mapping.shared)
    }

    /// The library saw that the thread would wait for itself.
    pub fn refused_relock(&mut self, key: Key, kind: LockKind, _: Mode) {
        let holder = self.holders(key).first().copied();
        self.report_misuse(Misuse::Relock, What::Lock, key, kind, holder.map(Holder::step));
    }

    pub(super) fn holders(&mut self, key: Key) -> SmallVec<[Holder; 1]> {
        let holders = self.with_object(key, |_, object| match object {
            Some(Object::Lock(lock)) => lock.holders.clone(),
            _ => SmallVec::new(),
        });
        holders.unwrap_or_default()
    }

    /// After a `fork`, a lock may be held by a thread that is not in this process.
    pub(super) fn live_holder(&self, held: &Lock) -> Option<Step> {
        let is_live = |holder: &&Holder| lock(&self.detector.threads).live.contains_key(&holder.thread);
        held.holders.iter().find(is_live).map(|holder| holder.step())
    }

    pub fn freeing_lock(&mut self, address: u64, lock: &Lock) {
        if let Some(holder) = self.live_holder(lock).filter(|_| !lock.is_rust()) {
            self.report_misuse(Misuse::FreeLocked, What::Free, Key::Native(address), lock.kind, Some(holder));
        }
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
                    let left = (!lock.robust && !lock.is_rust()).then_some((lock.kind, own.step()));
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
    fn placed(self, key: Key, event: &Event) -> Self {
        let is_inner =
            |address| with_vector_state_saved(|| lock(&event.detector.modules).is_library_lock(address));
        match key {
            Key::Native(address) if is_inner(GuestAddr(address)) => Self { origin: Origin::Inner, ..self },
            _ => self,
        }
    }

    /// Whether atomic instructions on its word are the lock's own.
    #[inline]
    pub fn is_rust(&self) -> bool {
        self.origin == Origin::Rust
    }
}

impl Object {
    #[inline]
    fn is_inner_lock(&self) -> bool {
        matches!(self, Self::Lock(lock) if lock.origin == Origin::Inner)
    }
}
