//! Atomic operations, and plain moves that turn out to be atomic.
//!
//! Every atomic load acquires and every atomic store releases, as on the hardware, because most fences
//! leave no instruction. A location's clock only grows. Both can hide a race, but never invent one.

use std::sync::atomic::Ordering::Relaxed;

use race::{Access, AtomicHistory, Clock, Conflict, Earlier, Kind, Leasable};
use vm::{GuestAddr, memory, with_vector_state_saved};

use crate::classify::Class;
use crate::event::Event;
use crate::report::Later;
use crate::sync::Object;
use crate::{lock, runtimes};

#[derive(Default)]
pub(crate) struct Atomic {
    pub clock: Clock,
    pub history: AtomicHistory,
    pub size: u8,
    /// It shares bytes with another, as the halves of a word do that is also loaded whole.
    overlaps: bool,
}

impl Leasable for Object {
    #[inline]
    fn atomic(&mut self) -> Option<(&mut Clock, &mut AtomicHistory)> {
        if let Self::Atomic(atomic) = self { Some((&mut atomic.clock, &mut atomic.history)) } else { None }
    }
}

impl Event<'_, '_> {
    #[inline(always)]
    pub fn atomic(&mut self, access: Access, class: Class) {
        self.atomic_at(access.kind, access.address, access.size, class);
    }

    /// Takes an access's parts, which pass in registers.
    #[inline(never)]
    fn atomic_at(&mut self, kind: Kind, address: u64, size: u64, class: Class) {
        let (detector, access) = (self.detector, || Access { kind, address, size });
        let loads = kind == Kind::Read || class == Class::Locked;
        let (context, settled) = (self.context(), detector.races.is_settled(&self.thread.race, access()));
        let races = &detector.races;
        let done = detector.objects.with_lease(
            races,
            address,
            #[inline(always)]
            |object, lease| {
                if loads && detector.parallel {
                    self.thread.race.note_unsure_load(size, lease);
                }
                let atomic = match object.get_or_insert_with(|| Object::Atomic(Atomic::default())) {
                    Object::Atomic(atomic) if !atomic.overlaps => atomic,
                    // Any other access shows that the memory has been put to a new use.
                    Object::Lock(lock) => return lock.is_rust() && loads && size == 4,
                    _ => return false,
                };
                if !settled || u64::from(atomic.size) < size {
                    if !races.touch_lone_object(&self.thread.race, kind, address, size, atomic.size.into()) {
                        return false;
                    }
                    atomic.size = atomic.size.max(size as u8);
                }
                if loads {
                    self.thread.race.acquire(&atomic.clock);
                }
                if loads || self.thread.race.knows_all(&atomic.clock) {
                    let whole = Access { kind: Kind::Read, address, size: atomic.size.into() };
                    let is_free = whole.size == size || races.is_settled(&self.thread.race, whole);
                    let stored = if kind == Kind::Write { size as u8 } else { 0 };
                    lease.grant(&self.thread.race, [if is_free { atomic.size } else { size as u8 }, stored]);
                }
                self.complete(atomic, kind, size, context);
                true
            },
        );
        if done == Some(false) {
            self.atomic_with_care(access(), class);
        }
        self.thread.race.note_atomic(address);
    }

    /// Makes the object at an address an atomic one that is wide enough, and acquires it if asked.
    fn claim(&mut self, access: Access, acquire: bool) {
        let displaced = self.detector.objects.with(&self.detector.races, access.address, |object| {
            // When threads run at once, another may have shown the word to be a lock since we looked.
            if acquire && access.size == 4 && matches!(object, Some(Object::Lock(lock)) if lock.is_rust()) {
                return None;
            }
            let mut atomic = match object.take_if(|object| matches!(object, Object::Atomic(_))) {
                Some(Object::Atomic(atomic)) => atomic,
                _ => Atomic::default(),
            };
            atomic.size = atomic.size.max(access.size as u8);
            if acquire {
                self.thread.race.acquire(&atomic.clock);
            }
            object.replace(Object::Atomic(atomic))
        });
        displaced.flatten().into_iter().for_each(|object| self.object_died(object));
    }

    #[inline(always)]
    fn complete(&mut self, atomic: &mut Atomic, kind: Kind, size: u64, context: race::Context) {
        self.detector.races.record_atomic(&self.thread.race, &mut atomic.history, kind, size as u8, context);
        if kind == Kind::Write {
            self.release(&mut atomic.clock);
        }
    }

    /// The rest of an operation whose location is new, overlaps others, or has had plain accesses.
    #[inline(never)]
    fn atomic_with_care(&mut self, access: Access, class: Class) {
        let (races, context) = (&self.detector.races, self.context());
        let loads = access.kind == Kind::Read || class == Class::Locked;
        self.claim(access, loads);
        let overlaps = self.visit_neighbours(access, loads);
        let outcome = races.touch_object(&self.thread.race, access);
        let (moves, plain): (Vec<_>, Vec<_>) = outcome.conflicts.into_iter().partition(|conflict| {
            let earlier = self.earlier_instruction(conflict).filter(|_| conflict.earlier != Earlier::Free);
            earlier.is_some_and(|(class, size)| class.may_be_atomic() && size <= 8)
        });
        let stores = moves.iter().filter(|conflict| conflict.earlier == Earlier::Plain(Kind::Write));
        let late_releases: Vec<Clock> = stores.map(|store| races.hindsight(store.epoch)).collect();
        if !moves.is_empty() {
            races.forget_accesses(access);
        }
        self.detector.objects.with(races, access.address, |object| {
            if let Some(Object::Atomic(atomic)) = object {
                atomic.overlaps |= overlaps;
                late_releases.iter().for_each(|clock| atomic.clock.join(clock));
                if loads {
                    self.thread.race.acquire(&atomic.clock);
                }
                self.complete(atomic, access.kind, access.size, context);
            }
        });
        for conflict in plain {
            if conflict.earlier == Earlier::Free || !self.thread.race.knows(conflict.epoch) {
                self.report_conflict(
                    Later::new(access, if class.is_atomic() { class } else { Class::AtomicMove }),
                    conflict,
                );
            }
        }
    }

    /// Notes the other atomic objects that share bytes with an access. Returns whether there are any.
    fn visit_neighbours(&mut self, access: Access, acquire: bool) -> bool {
        let mut any = false;
        let nearby = access.address & !15..access.address.saturating_add(access.size);
        self.detector.objects.each(&self.detector.races, nearby, |address, object| {
            if let Object::Atomic(other) = object
                && address != access.address
                && address + u64::from(other.size) > access.address
            {
                (any, other.overlaps) = (true, true);
                if acquire {
                    self.thread.race.acquire(&other.clock);
                }
            }
        });
        any
    }

    /// When threads run at once, an atomic load may see a release made after its event. So the load
    /// acquires again at the thread's next event, which comes before any report or release of its own.
    #[inline]
    pub fn finish_acquire(&mut self) {
        if let Some(access) = self.detector.objects.take_unsure_load(&self.thread.race) {
            self.acquire_overlapping(access);
        }
    }

    #[inline(never)]
    fn acquire_overlapping(&mut self, access: Access) {
        let nearby = access.address & !15..access.address.saturating_add(access.size);
        self.detector.objects.each(&self.detector.races, nearby, |address, object| {
            if let Object::Atomic(atomic) = object
                && address + u64::from(atomic.size) > access.address
            {
                self.thread.race.acquire(&atomic.clock);
            }
        });
    }

    /// Whether an aligned move touches an atomic object, and nothing but atomic objects if it stores.
    pub fn is_atomic_location(&self, access: Access) -> bool {
        let (mut covered, end) = (0, access.address + access.size);
        self.detector.objects.each(&self.detector.races, access.address & !15..end, |address, object| {
            if let Object::Atomic(atomic) = object {
                covered +=
                    (address + u64::from(atomic.size)).min(end).saturating_sub(address.max(access.address));
            }
        });
        let needed = if access.kind == Kind::Read { 1 } else { access.size };
        access.size <= 8 && access.address.is_multiple_of(access.size) && covered >= needed
    }

    /// Whether a conflict has the shape of a hand-off: an aligned load polls what a store of its size
    /// publishes, two threads raise one flag, or one of two moves is in lock-free code.
    pub fn is_hand_off(&self, access: Access, class: Class, conflict: &Conflict) -> bool {
        let (Earlier::Plain(_), Some((earlier, size))) =
            (conflict.earlier, self.earlier_instruction(conflict))
        else {
            return false;
        };
        let paired = match (class, earlier) {
            (Class::LockFree, other) | (other, Class::LockFree) => other.may_be_atomic(),
            (Class::Poll, Class::Move | Class::Raise) | (Class::Move | Class::Raise, Class::Poll) => true,
            (Class::Raise, Class::Raise) => true,
            _ => false,
        };
        paired
            && size == access.size
            && access.address.is_multiple_of(size)
            && !self.detector.annotations.is_ignored(access.address)
            && !self.is_in_variable(access.address, runtimes::is_standard_stream)
            && !self.is_unwinder_state(access.address)
    }

    /// Whether this thread is inside a sequence lock, whose readers race on purpose and then check.
    pub fn is_in_sequence_lock(&self) -> bool {
        const WRITING: u64 = 1;
        let word = self.thread.race.latest_atomic();
        self.is_in_variable(word, runtimes::is_sequence_lock)
            && memory::read_u64(GuestAddr(word)).is_ok_and(|state| state == WRITING)
    }

    /// Whether `address` is in a variable whose mangled name passes `test`.
    pub fn is_in_variable(&self, address: u64, test: fn(&str) -> bool) -> bool {
        with_vector_state_saved(|| {
            lock(&self.detector.modules).variable_symbol(GuestAddr(address)).is_some_and(test)
        })
    }

    pub fn is_unwinder_state(&self, address: u64) -> bool {
        with_vector_state_saved(|| lock(&self.detector.modules).is_unwinder_state(GuestAddr(address)))
    }

    pub fn guess_hand_off(&mut self, access: Access, class: Class) {
        self.detector.guessed_hand_offs.fetch_add(1, Relaxed);
        self.atomic(access, class);
    }

    /// A futex call by the program. Waiting reads the word, and shows that it is atomic.
    pub fn futex(&mut self, [word, operation]: [u64; 2]) {
        if matches!(operation as i32 & libc::FUTEX_CMD_MASK, libc::FUTEX_WAIT | libc::FUTEX_WAIT_BITSET)
            && word % 4 == 0
        {
            self.atomic(Access { kind: Kind::Read, address: word, size: 4 }, Class::AtomicMove);
        }
    }
}
