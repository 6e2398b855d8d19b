//! The client requests of Valgrind's `valgrind.h`, `helgrind.h` and `drd.h`.
//!
//! Invariant: a request that is not listed here leaves the program its default answer, as natively.

use race::Kind;
use reports::{Limit, LockKind, text_from_bytes};
use vm::{GuestAddr, memory};

use super::{attempt_of, mode_of, span};
use crate::event::Event;
use crate::lock;
use crate::sync::Key;

const RUNNING_ON_VALGRIND: u64 = 0x1001;
const REPLACES_MALLOC: u64 = 0x1003;
const GET_TOOLNAME: u64 = 0x1004;
const NON_SIMD_CALL0: u64 = 0x1101;
const NON_SIMD_CALL3: u64 = 0x1104;
const COUNT_ERRORS: u64 = 0x1201;
const MALLOCLIKE_BLOCK: u64 = 0x1301;
const CREATE_MEMPOOL: u64 = 0x1303;
const DESTROY_MEMPOOL: u64 = 0x1304;
const MEMPOOL_ALLOC: u64 = 0x1305;
const MOVE_MEMPOOL: u64 = 0x1308;
const MEMPOOL_EXISTS: u64 = 0x130a;
const RESIZEINPLACE_BLOCK: u64 = 0x130b;
const OLD_PRINTF: u64 = 0x1401;
const OLD_PRINTF_BACKTRACE: u64 = 0x1402;
const PRINTF: u64 = 0x1403;
const PRINTF_BACKTRACE: u64 = 0x1404;
const STACK_REGISTER: u64 = 0x1501;
const STACK_DEREGISTER: u64 = 0x1502;
const STACK_CHANGE: u64 = 0x1503;
const MAP_IP_TO_SRCLOC: u64 = 0x1701;
const CHANGE_ERROR_REPORTING: u64 = 0x1801;
const CLEAN_MEMORY: u64 = 0x4847_0000;

mod helgrind {
    pub const BASE: u64 = 0x4847_0100;
    pub const MUTEX_INIT_POST: u64 = 3;
    pub const MUTEX_DESTROY_PRE: u64 = 4;
    pub const MUTEX_UNLOCK_PRE: u64 = 5;
    pub const MUTEX_LOCK_PRE: u64 = 7;
    pub const MUTEX_LOCK_POST: u64 = 8;
    pub const RWLOCK_CREATE: u64 = 14;
    pub const RWLOCK_DESTROY: u64 = 15;
    pub const RWLOCK_ACQUIRED: u64 = 17;
    pub const RWLOCK_RELEASED: u64 = 18;
    pub const SEM_INIT_POST: u64 = 20;
    pub const SEM_DESTROY_PRE: u64 = 21;
    pub const SEM_POST_PRE: u64 = 22;
    pub const SEM_WAIT_POST: u64 = 23;
    pub const BARRIER_INIT_PRE: u64 = 24;
    pub const BARRIER_WAIT_PRE: u64 = 25;
    pub const BARRIER_DESTROY_PRE: u64 = 26;
    pub const UNIMPLEMENTED: u64 = 32;
    pub const HAPPENS_BEFORE: u64 = 33;
    pub const HAPPENS_AFTER: u64 = 34;
    pub const FORGET_ALL: u64 = 35;
    pub const DISABLE_CHECKING: u64 = 39;
    pub const ENABLE_CHECKING: u64 = 40;
    pub const BARRIER_RESIZE_PRE: u64 = 41;
    pub const CLEAN_MEMORY_HEAPBLOCK: u64 = 42;
    pub const GET_ABITS: u64 = 46;
    pub const GNAT_DEPENDENT_MASTER_JOIN: u64 = 61;
}

mod drd {
    pub const BASE: u64 = 0x4452_0000;
    pub const VALGRIND_THREAD_ID: u64 = 0;
    pub const DRD_THREAD_ID: u64 = 1;
    pub const START_IGNORING: u64 = 2;
    pub const STOP_IGNORING: u64 = 3;
    pub const RECORD_LOADS: u64 = 6;
    pub const RECORD_STORES: u64 = 7;
    pub const THREAD_NAME: u64 = 8;
    pub const UNIMPLEMENTED: u64 = 9;
    pub const SEM_INIT_PRE: u64 = 10;
    pub const SEM_DESTROY_POST: u64 = 11;
    pub const SEM_WAIT_POST: u64 = 13;
    pub const SEM_POST_PRE: u64 = 14;
    pub const IGNORE_MUTEX_ORDERING: u64 = 15;
}

const TOOL_NAME: &str = "unsnarl";
const SOURCE_LOCATION_SIZE: u64 = 64;
/// The tags that stand for every object of a kind, where a header does not say which. None is an address.
const ANY_CONDITION: Key = Key::HappensBefore(u64::MAX - 1);
const ANY_QUEUE: Key = Key::HappensBefore(u64::MAX - 2);
const ANY_BARRIER: Key = Key::HappensBefore(u64::MAX - 3);

/// Writes as much of `text` as fits in `room` bytes with a NUL after it.
fn write_string(to: u64, room: u64, text: &str) {
    if let Some(room) = room.checked_sub(1) {
        let fitting = &text.as_bytes()[..text.len().min(room as usize)];
        let _ = memory::write(GuestAddr(to), &[fitting, &[0]].concat());
    }
}

impl Event<'_, '_> {
    pub(super) fn valgrind_request(&mut self, code: u64, [a, b, c, d]: [u64; 4]) -> Option<u64> {
        let annotations = &self.detector.annotations;
        match code {
            // Programs often keep their annotations behind these.
            RUNNING_ON_VALGRIND | REPLACES_MALLOC => return Some(1),
            GET_TOOLNAME => {
                write_string(a, b, TOOL_NAME);
                return Some(TOOL_NAME.len() as u64 + 1);
            }
            NON_SIMD_CALL0..=NON_SIMD_CALL3 => {
                self.guest.answer_by_calling(GuestAddr(a), [self.thread.id.0.into(), b, c, d])
            }
            COUNT_ERRORS => return Some(lock(&self.detector.seen).findings),
            // Giving a piece back needs nothing: its allocator goes on using it, and renews it for the next owner.
            MALLOCLIKE_BLOCK => self.allocated_from_pool(span(a, b)),
            MEMPOOL_ALLOC => self.allocated_from_pool(span(b, c)),
            RESIZEINPLACE_BLOCK => self.allocated_from_pool(span(a.saturating_add(b), c.saturating_sub(b))),
            CREATE_MEMPOOL => _ = annotations.change(|state| state.pools.insert(a)),
            DESTROY_MEMPOOL => _ = annotations.change(|state| state.pools.remove(&a)),
            MOVE_MEMPOOL => _ = annotations.change(|state| state.pools.remove(&a) && state.pools.insert(b)),
            MEMPOOL_EXISTS => return Some(annotations.change(|state| state.pools.contains(&a)).into()),
            OLD_PRINTF | PRINTF => return Some(self.print(GuestAddr(a), GuestAddr(b), false)),
            OLD_PRINTF_BACKTRACE | PRINTF_BACKTRACE => {
                return Some(self.print(GuestAddr(a), GuestAddr(b), true));
            }
            STACK_REGISTER => {
                let id = annotations.change(|state| {
                    state.stacks_registered += 1;
                    state.stacks_registered
                });
                self.register_stack(id, a, b);
                return Some(id);
            }
            STACK_CHANGE => self.register_stack(a, b, c),
            STACK_DEREGISTER => self.forget_history(annotations.change(|state| state.stacks.remove(&a))?),
            MAP_IP_TO_SRCLOC => write_string(b, SOURCE_LOCATION_SIZE, &self.source_location(GuestAddr(a))),
            CHANGE_ERROR_REPORTING => {
                self.thread.muted = self.thread.muted.saturating_add_signed((a as i32).signum())
            }
            CLEAN_MEMORY => self.clean(span(a, b)),
            _ if code & !0xff == helgrind::BASE => return self.helgrind_request(code & 0xff, [a, b, c]),
            _ if code & !0xff == drd::BASE => return self.drd_request(code & 0xff, [a, b, c]),
            _ => {}
        }
        None
    }

    /// A fiber library may give the stack of a fiber that has ended to any thread. The ends come in either order.
    fn register_stack(&mut self, id: u64, one_end: u64, other_end: u64) {
        let stack = one_end.min(other_end)..one_end.max(other_end);
        self.detector.annotations.change(|state| state.stacks.insert(id, stack.clone()));
        self.forget_history(stack);
    }

    fn helgrind_request(&mut self, offset: u64, [a, b, c]: [u64; 3]) -> Option<u64> {
        use helgrind::*;
        let (lock, semaphore, barrier) =
            (Key::AnnotatedLock(a), Key::AnnotatedSemaphore(a), Key::AnnotatedBarrier(a));
        match offset {
            MUTEX_INIT_POST | RWLOCK_CREATE => self.replace(lock, None),
            MUTEX_DESTROY_PRE => self.destroy(lock, LockKind::Mutex),
            RWLOCK_DESTROY => self.destroy(lock, LockKind::Rwlock),
            MUTEX_UNLOCK_PRE => self.unlock(lock, LockKind::Mutex),
            RWLOCK_RELEASED => self.unlock(lock, LockKind::Rwlock),
            MUTEX_LOCK_PRE => self.acquiring(a, mode_of(false), attempt_of(b != 0)),
            MUTEX_LOCK_POST => {
                let attempt = attempt_of(std::mem::take(&mut self.thread.annotating.is_trying));
                self.acquired(a, mode_of(false), attempt);
            }
            RWLOCK_ACQUIRED => {
                self.annotated_lock_granted(a, LockKind::Rwlock, mode_of(b == 0), attempt_of(false))
            }
            SEM_INIT_POST | SEM_DESTROY_PRE => self.replace(semaphore, None),
            SEM_POST_PRE => self.signal(semaphore),
            SEM_WAIT_POST => self.take_post(semaphore),
            BARRIER_INIT_PRE => self.init_barrier(barrier, b as u32),
            BARRIER_WAIT_PRE => self.arrive_at_annotated_barrier(barrier),
            BARRIER_DESTROY_PRE => self.destroy(barrier, LockKind::Barrier),
            BARRIER_RESIZE_PRE => self.resize_barrier(barrier, b as u32),
            UNIMPLEMENTED => self.macro_without_arguments(&macro_name(a)),
            HAPPENS_BEFORE => self.signal(Key::HappensBefore(a)),
            HAPPENS_AFTER => self.receive(Key::HappensBefore(a)),
            FORGET_ALL => self.replace(Key::HappensBefore(a), None),
            DISABLE_CHECKING | ENABLE_CHECKING => self.set_ignored(span(a, b), offset == DISABLE_CHECKING),
            CLEAN_MEMORY_HEAPBLOCK => {
                let Some((start, block)) = self.detector.block_at(a) else { return Some(u64::MAX) };
                self.clean(span(start, block.size));
                return Some(block.size);
            }
            GET_ABITS => return Some(self.describe_checking(a, b, c)),
            GNAT_DEPENDENT_MASTER_JOIN => self.has_no_effect("VALGRIND_HG_GNAT_DEPENDENT_MASTER_JOIN"),
            _ => {}
        }
        None
    }

    /// Writes 0xff for each byte that is checked and 0 for each that is ignored. Returns how many are checked.
    fn describe_checking(&self, start: u64, answers: u64, len: u64) -> u64 {
        let mut checked = 0;
        for (index, address) in (0..).zip(span(start, len)) {
            if memory::read(GuestAddr(address), &mut [0]).is_err() {
                return u64::MAX;
            }
            let is_checked = !self.detector.annotations.is_ignored(address);
            let answer = [if is_checked { 0xff } else { 0 }];
            if answers != 0 && memory::write(GuestAddr(answers.wrapping_add(index)), &answer).is_err() {
                return u64::MAX;
            }
            checked += u64::from(is_checked);
        }
        checked
    }

    fn drd_request(&mut self, offset: u64, [a, b, c]: [u64; 3]) -> Option<u64> {
        use drd::*;
        let semaphore = Key::AnnotatedSemaphore(a);
        match offset {
            VALGRIND_THREAD_ID | DRD_THREAD_ID => return Some(self.thread.id.0.into()),
            START_IGNORING | STOP_IGNORING => self.set_ignored(span(a, b), offset == START_IGNORING),
            RECORD_LOADS => self.thread.race.ignore(Kind::Read, a == 0),
            RECORD_STORES => self.thread.race.ignore(Kind::Write, a == 0),
            THREAD_NAME => self.name_thread(None, GuestAddr(a)),
            // DRD does nothing with these, but its header passes their arguments after the name.
            UNIMPLEMENTED => match (macro_name(a).as_str(), Key::AnnotatedBarrier(b)) {
                ("ANNOTATE_BARRIER_INIT", barrier) => self.init_barrier(barrier, c as u32),
                ("ANNOTATE_BARRIER_DESTROY", barrier) => self.destroy(barrier, LockKind::Barrier),
                ("ANNOTATE_BARRIER_WAIT_BEFORE", barrier) => self.arrive_at_annotated_barrier(barrier),
                ("ANNOTATE_BARRIER_WAIT_AFTER", _) => self.depart(),
                (name, _) => self.has_no_effect(name),
            },
            SEM_INIT_PRE | SEM_DESTROY_POST => self.replace(semaphore, None),
            SEM_WAIT_POST => self.take_post(semaphore),
            SEM_POST_PRE => self.signal(semaphore),
            IGNORE_MUTEX_ORDERING => self.disregard_mutex(a),
            _ => {}
        }
        None
    }

    /// `helgrind.h` sends only the names of these macros. Taking all objects of a kind as one can hide a race,
    /// where doing nothing would invent some.
    fn macro_without_arguments(&mut self, name: &str) {
        match name.strip_prefix("ANNOTATE_").unwrap_or(name) {
            "IGNORE_READS_BEGIN" => self.thread.race.ignore(Kind::Read, true),
            "IGNORE_READS_END" => self.thread.race.ignore(Kind::Read, false),
            "IGNORE_WRITES_BEGIN" => self.thread.race.ignore(Kind::Write, true),
            "IGNORE_WRITES_END" => self.thread.race.ignore(Kind::Write, false),
            "CONDVAR_SIGNAL" | "CONDVAR_SIGNAL_ALL" => self.signal(ANY_CONDITION),
            "CONDVAR_WAIT" | "CONDVAR_LOCK_WAIT" => self.receive(ANY_CONDITION),
            "PCQ_PUT" => self.signal(ANY_QUEUE),
            "PCQ_GET" => self.receive(ANY_QUEUE),
            // The header gives this name to both ends of a wait.
            "BARRIER_DESTROY" | "BARRIER_WAIT_BEFORE" | "BARRIER_WAIT_AFTER" => {
                self.receive(ANY_BARRIER);
                self.signal(ANY_BARRIER);
            }
            "PCQ_CREATE"
            | "PCQ_DESTROY"
            | "BARRIER_INIT"
            | "PURE_HAPPENS_BEFORE_MUTEX"
            | "TRACE_MEMORY"
            | "NO_OP"
            | "FLUSH_STATE" => {}
            _ => self.has_no_effect(name),
        }
    }

    fn has_no_effect(&self, name: &str) {
        let limit = Limit::Other { text: format!("the program used {name}, which has no effect") };
        vm::with_spare_descriptors(|| self.detector.reporter.limit(limit));
    }
}

fn macro_name(address: u64) -> String {
    text_from_bytes(memory::read_string(GuestAddr(address), 128).unwrap_or_default().as_encoded_bytes())
}
