//! The requests of `unsnarl.h` and the `unsnarl-annotate` crate.
//!
//! Invariant: a number never changes its meaning, since programs are built with it.

use locks::Attempt;
use race::{Access, Kind};
use reports::LockKind;
use vm::GuestAddr;

use super::{attempt_of, kind_for, mode_of, span};
use crate::event::Event;
use crate::sync::Key;

/// "UN", where Valgrind's tools have their own two letters.
pub(super) const BASE: u64 = 0x554e_0000;

const IS_RUNNING: u64 = 0;
const HAPPENS_BEFORE: u64 = 1;
const HAPPENS_AFTER: u64 = 2;
const FORGET_TAG: u64 = 3;
const LOCK_CREATED: u64 = 4;
const LOCK_DESTROYED: u64 = 5;
const LOCK_ACQUIRING: u64 = 6;
const LOCK_ACQUIRED: u64 = 7;
const LOCK_RELEASING: u64 = 8;
const POOL_ALLOCATED: u64 = 9;
const POOL_FREEING: u64 = 10;
const FIBER_CREATED: u64 = 11;
const FIBER_SWITCHING: u64 = 12;
const FIBER_DESTROYED: u64 = 13;
const IGNORE_RANGE: u64 = 14;
const CHECK_RANGE: u64 = 15;
const IGNORE_BEGIN: u64 = 16;
const IGNORE_END: u64 = 17;
const NAME_THREAD: u64 = 18;

const SHARED: u64 = 1;
const TRY: u64 = 2;

/// Checking a piece as a write touches all of its shadow, so a larger one is only forgotten.
const LARGEST_CHECKED_PIECE: u64 = 64 << 20;

impl Event<'_, '_> {
    pub(super) fn own_request(&mut self, request: u64, [a, b]: [u64; 2]) -> Option<u64> {
        let (mode, attempt) = (mode_of(b & SHARED != 0), attempt_of(b & TRY != 0));
        match request {
            IS_RUNNING => return Some(1),
            HAPPENS_BEFORE => self.signal(Key::HappensBefore(a)),
            HAPPENS_AFTER => self.receive(Key::HappensBefore(a)),
            FORGET_TAG => self.replace(Key::HappensBefore(a), None),
            LOCK_CREATED => self.replace(Key::AnnotatedLock(a), None),
            LOCK_DESTROYED => self.destroy(Key::AnnotatedLock(a), LockKind::Mutex),
            LOCK_ACQUIRING if attempt == Attempt::Blocking => {
                self.spin_for(Key::AnnotatedLock(a), kind_for(mode), mode)
            }
            LOCK_ACQUIRED => self.acquired(a, mode, attempt),
            LOCK_RELEASING => self.unlock(Key::AnnotatedLock(a), LockKind::Mutex),
            POOL_ALLOCATED => self.allocated_from_pool(span(a, b)),
            POOL_FREEING => {
                if self.detector.is_threaded() && b <= LARGEST_CHECKED_PIECE && a.checked_add(b).is_some() {
                    self.plain(Access { kind: Kind::Write, address: a, size: b });
                }
                self.forget_annotations(span(a, b));
            }
            FIBER_CREATED => self.create_fiber(a),
            FIBER_SWITCHING => self.switch_to_fiber(a),
            FIBER_DESTROYED => self.destroy_fiber(a),
            IGNORE_RANGE | CHECK_RANGE => self.set_ignored(span(a, b), request == IGNORE_RANGE),
            IGNORE_BEGIN | IGNORE_END => self.ignore_accesses(request == IGNORE_BEGIN),
            NAME_THREAD => self.name_thread_within(None, GuestAddr(a), b),
            _ => {}
        }
        None
    }
}
