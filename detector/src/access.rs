//! Accesses that emitted code could not clear, and those that functions and system calls make.

use race::{Access, Conflict, Earlier, Kind, Outcome, Run};
use vm::{AccessKind, GuestAddr, Leftover, StackId};

use crate::classify::Class;
use crate::event::Event;
use crate::report::Later;
use crate::sync::Object;

#[inline]
pub(crate) fn race_kind(kind: AccessKind) -> Kind {
    if kind == AccessKind::Write { Kind::Write } else { Kind::Read }
}

/// The widest atomic object.
const WIDEST: u64 = 16;

impl Event<'_, '_> {
    #[inline(always)]
    pub fn instruction(&mut self, access: Access, class: Class) {
        let races = &self.detector.races;
        match class {
            Class::AtomicMove | Class::Locked => self.atomic(access, class),
            Class::Library | Class::LibraryExchange if races.is_marked(access) => {
                self.library_touches_object(access)
            }
            Class::LibraryExchange => {}
            _ if class.may_be_atomic() && races.is_marked(access) && self.is_atomic_location(access) => {
                self.atomic(access, class);
            }
            _ => self.checked(access, class),
        }
    }

    #[inline]
    pub fn plain(&mut self, access: Access) {
        self.checked(access, Class::Plain);
    }

    #[inline(always)]
    fn checked(&mut self, access: Access, class: Class) {
        self.check_range(access.kind, access.address, access.size, class);
    }

    /// Takes an access's parts, which pass in registers.
    #[inline(never)]
    fn check_range(&mut self, kind: Kind, address: u64, size: u64, class: Class) {
        let access = Access { kind, address, size };
        if kind == Kind::Read {
            self.notice_constant(address);
        }
        let guest = &mut *self.guest;
        let mut outcome = Outcome::default();
        self.detector.races.check(
            &mut self.thread.race,
            access,
            || race::Context(guest.stack().0),
            &mut outcome,
        );
        if !outcome.is_clear() {
            self.troubled(Access { kind, address, size }, class, &mut outcome);
        }
    }

    #[inline(never)]
    fn troubled(&mut self, access: Access, class: Class, outcome: &mut Outcome) {
        let detector = self.detector;
        // When threads run at once, another may have shown the location to be atomic since we looked.
        if outcome.marked && class.may_be_atomic() && self.is_atomic_location(access) {
            return self.atomic(access, class);
        }
        if outcome.marked {
            let end = access.address.saturating_add(access.size);
            let mut first = access.address;
            detector.objects.each(
                &detector.races,
                access.address.saturating_sub(WIDEST - 1)..end,
                |address, object| {
                    if address + object.size() <= access.address {
                        return;
                    }
                    if let Object::Atomic(atomic) = object {
                        detector.races.compare_atomic(
                            &self.thread.race,
                            &atomic.history,
                            address,
                            access,
                            outcome,
                        );
                        // The bytes below a write may go on as a narrower atomic object.
                        if access.kind == Kind::Write && address < access.address {
                            return atomic.size = (access.address - address) as u8;
                        }
                    }
                    first = first.min(address);
                },
            );
            // This is how a `std::mutex` is constructed, and how memory is put to another use.
            if access.kind == Kind::Write {
                self.forget_objects(first..end);
            }
        }
        if outcome.conflicts.iter().any(|conflict| self.is_hand_off(access, class, conflict)) {
            return self.guess_hand_off(access, class);
        }
        // Vector code may read on past the end of one block into a freed one.
        let strays = |conflict: &Conflict| {
            access.size >= 16 && class != Class::Library && conflict.address > access.address
        };
        let is_instruction = self.guest.backtrace().next().is_some_and(|frame| frame.size != 0);
        for &conflict in &outcome.conflicts {
            if !(conflict.earlier == Earlier::Free
                && access.kind == Kind::Read
                && is_instruction
                && strays(&conflict))
            {
                self.report_conflict(Later::new(access, class), conflict);
            }
        }
    }

    #[inline(always)]
    pub fn sweep(&mut self, run: vm::Run) -> Vec<Leftover> {
        let vm::Run { first: vm::Access { kind, address, size, tag }, stride, count } = run;
        let first = Access { kind: race_kind(kind), address: address.0, size };
        let (races, context) = (&self.detector.races, self.context());
        let left = races.sweep(&mut self.thread.race, Run { first, stride, count }, context);
        if left.is_empty() {
            return Vec::new();
        }
        // A thread that has been ordered after this epoch by hindsight has rightly touched the run's memory.
        let (class, is_overtaken) = (Class::from_tag(tag), self.thread.race.is_overtaken());
        if is_overtaken {
            self.guest.request_pause();
        }
        let leftovers = left.into_iter().map(|address| {
            let may_order =
                class == Class::Poll || class.may_be_atomic() && races.is_marked(Access { address, ..first });
            Leftover { address: GuestAddr(address), may_order }
        });
        leftovers.filter(|leftover| leftover.may_order || !is_overtaken).collect()
    }

    /// The class and the size of the instruction that made an earlier access.
    pub fn earlier_instruction(&self, conflict: &Conflict) -> Option<(Class, u64)> {
        let frame =
            self.guest.frames_of(StackId(conflict.context.0)).next().filter(|frame| !frame.is_hook)?;
        Some((Class::from_tag(frame.tag), frame.size.into()))
    }
}
