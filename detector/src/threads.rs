//! Threads: the state that each carries, what reports say of them, and creation, exit and join.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use locks::{Held, History, Past};
use race::{Access, Clock, Kind};
use reports::What;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use vm::{GuestAddr, NewThread, StackId, ThreadId, memory};

use crate::annotations::Progress;
use crate::classify::Class;
use crate::constants::Variable;
use crate::event::Event;
use crate::scopes::Scope;
use crate::sync::{Awaited, Bid, Round};
use crate::{Detector, lock};

/// For how many ended threads a report can still say which locks they held.
const REMEMBERED_HISTORIES: usize = 1024;
/// More than a C library's thread descriptor, which lies above the thread pointer.
pub(crate) const DESCRIPTOR_SIZE: u64 = 2560;
/// Static thread-local storage lies between a stack and a thread pointer that is no further off than this.
const LARGEST_TLS: u64 = 64 << 20;
const LONGEST_NAME: u64 = 256;

pub struct Thread {
    pub(crate) id: ThreadId,
    pub(crate) race: race::Thread,
    pub(crate) held: Held,
    /// Counts its creations and joins, and the times that it has had news to pass on.
    pub(crate) segment: u32,
    /// What it has waited for, directly or through others.
    pub(crate) past: Past,
    /// Its present segment matters to the lock order, and is not in its past yet.
    pub(crate) has_news: bool,
    /// The addresses of those that it has taken and not posted since, latest first.
    pub(crate) semaphores: SmallVec<[u64; 2]>,
    pub(crate) scope: Scope,
    pub(crate) variable: Variable,
    /// The start function that was given to a creation under way.
    pub(crate) starting: Option<GuestAddr>,
    /// What the hooked call that it is in may block on, and whether other threads have been told.
    pub(crate) awaits: Option<Awaited>,
    pub(crate) is_waiting: bool,
    /// Its wait lasts until it has the lock, whatever system calls it makes meanwhile.
    pub(crate) is_spinning: bool,
    /// It is the thread that made this process with `fork`.
    pub(crate) is_forked: bool,
    pub(crate) barrier_round: Option<Arc<Mutex<Round>>>,
    /// See [`Event::settle_bid`].
    pub(crate) bid: Option<Bid>,
    /// How many pieces of the present OpenMP loop it has taken.
    pieces_taken: u32,
    pub(crate) annotating: Progress,
    pub(crate) in_annotated_barrier: bool,
    /// Its atomic operations order nothing just now.
    pub(crate) is_aside: bool,
    /// How many regions it is in where findings are not wanted.
    pub(crate) muted: u32,
    /// A `vfork` child runs on this state.
    pub(crate) lends_memory: bool,
    /// Set if no hooked function made the thread, so that only this word tells of its end.
    exit_word: Option<GuestAddr>,
}

/// A stretch of a thread's life in which it set no other going, as far as the lock order is concerned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Stamp {
    pub thread: ThreadId,
    pub segment: u32,
}

#[derive(Default)]
pub(crate) struct Record {
    pub name: Option<String>,
    pub start: Option<GuestAddr>,
    pub created: Option<(Stamp, StackId)>,
    /// Where another thread stood once it had waited for this one.
    joined: Option<Stamp>,
    /// Its `pthread_t` has been given up in a join.
    is_reaped: bool,
    /// What its joiner learns.
    last_past: Past,
    pub history: Option<History>,
    last_clock: Option<Arc<Clock>>,
}

pub(crate) struct Place {
    pub stack: Range<u64>,
    pub pointer: GuestAddr,
}

impl Place {
    pub fn thread_local(&self) -> Range<u64> {
        let above = self.pointer.0.checked_sub(self.stack.end).is_some_and(|gap| gap < LARGEST_TLS);
        if above {
            self.stack.end..self.pointer.0
        } else {
            self.pointer.0.saturating_sub(4096)..self.pointer.0
        }
    }
}

#[derive(Default)]
pub(crate) struct Threads {
    records: FxHashMap<ThreadId, Record>,
    pub live: FxHashMap<ThreadId, Place>,
    /// A `pthread_t` is the thread's pointer.
    by_pointer: std::collections::BTreeMap<GuestAddr, ThreadId>,
    ended: VecDeque<ThreadId>,
    pub created: u32,
}

impl Threads {
    pub fn record(&self, id: ThreadId) -> Option<&Record> {
        self.records.get(&id)
    }

    pub fn keep_only(&mut self, id: ThreadId) {
        self.live.retain(|&live, _| live == id);
        self.created = 1;
    }

    pub fn set_pointer(&mut self, id: ThreadId, pointer: GuestAddr) {
        if let Some(place) = self.live.get_mut(&id) {
            place.pointer = pointer;
            self.by_pointer.insert(pointer, id);
        }
    }

    /// The start of the C library's descriptor of a thread, live or ended, that may reach as far as `address`.
    pub fn descriptor_near(&self, address: u64) -> Option<u64> {
        let (start, _) = self.by_pointer.range(..=GuestAddr(address)).next_back()?;
        (address - start.0 < DESCRIPTOR_SIZE).then_some(start.0)
    }

    pub fn forget_pointers(&mut self, range: &Range<u64>) {
        self.by_pointer.extract_if(GuestAddr(range.start)..GuestAddr(range.end), |_, _| true).for_each(drop);
    }

    /// Whether joins up from `a`, then `b`'s past or creations down to `b`, put one after the other. A past is
    /// bounded, whereas creations and joins are remembered for any number of threads.
    pub fn precedes(&self, a: Stamp, b: Stamp, past: &Past) -> bool {
        let chain = |from, step: fn(&Record) -> Option<Stamp>| {
            std::iter::successors(Some(from), move |at: &Stamp| step(self.record(at.thread)?)).take(64)
        };
        let origins = chain(b, |record| record.created.map(|(stamp, _)| stamp));
        chain(a, |record| record.joined).any(|up| {
            past.covers(locks::ThreadId(up.thread.0), up.segment)
                || origins.clone().any(|down| up.thread == down.thread && up.segment <= down.segment)
        })
    }
}

impl Detector {
    pub(crate) fn first_thread(&self, main: &NewThread) -> Thread {
        self.add_thread(main, None, Record::default())
    }

    fn add_thread(&self, new: &NewThread, parent: Option<&mut race::Thread>, record: Record) -> Thread {
        let race = self.races.spawn(new.id.0, parent).expect("no address space is left for a thread's clock");
        let (held, mut threads) = (Held::new(), lock(&self.threads));
        let exit_word = Some(new.exit_word).filter(|word| record.start.is_none() && !word.is_null());
        threads.records.insert(new.id, Record { history: Some(held.history()), ..record });
        let stack = new.stack_bottom.unwrap_or(new.stack_pointer).0..new.stack_pointer.0;
        threads.live.insert(new.id, Place { stack, pointer: GuestAddr(0) });
        threads.set_pointer(new.id, new.thread_pointer);
        threads.created += 1;
        Thread {
            id: new.id,
            race,
            held,
            segment: 0,
            past: Past::default(),
            has_news: false,
            semaphores: SmallVec::new(),
            scope: Scope::default(),
            variable: Variable::default(),
            starting: None,
            awaits: None,
            is_waiting: false,
            is_spinning: false,
            is_forked: false,
            barrier_round: None,
            bid: None,
            pieces_taken: 0,
            annotating: Progress::default(),
            in_annotated_barrier: false,
            is_aside: false,
            muted: 0,
            lends_memory: false,
            exit_word,
        }
    }
}

impl Thread {
    pub(crate) fn stamp(&self) -> Stamp {
        Stamp { thread: self.id, segment: self.segment }
    }

    /// What a thread that waits for this one learns.
    #[inline]
    pub(crate) fn pass_on(&mut self) -> Past {
        if std::mem::take(&mut self.has_news) {
            self.past.add(locks::ThreadId(self.id.0), self.segment);
            self.next_segment();
        }
        self.past.clone()
    }

    fn next_segment(&mut self) {
        self.segment = self.segment.saturating_add(1);
        self.held.stamp_changed();
    }
}

impl Event<'_, '_> {
    pub fn spawn(&mut self, child: &NewThread) -> Thread {
        self.detector.threaded.store(true, Relaxed);
        self.note_scope_of(child.id);
        let created = Some((self.thread.stamp(), self.guest.stack()));
        let past = self.thread.pass_on();
        self.thread.next_segment();
        let record = Record { start: self.thread.starting, created, ..Record::default() };
        Thread { past, ..self.detector.add_thread(child, Some(&mut self.thread.race), record) }
    }

    pub fn exit(&mut self) {
        let (detector, id) = (self.detector, self.thread.id);
        self.stop_waiting();
        self.notice_end_of_scope();
        self.abandon_locks();
        // The main thread's stack holds the arguments and the environment, and is never reused.
        let place = lock(&detector.threads).live.remove(&id).filter(|_| id != ThreadId(1));
        if let Some(place) = place {
            let local = place.thread_local();
            self.discard_stack(
                place.stack.start..if local.start == place.stack.end { local.end } else { place.stack.end },
            );
        }
        if let Some(word) = self.thread.exit_word {
            self.atomic(Access { kind: Kind::Write, address: word.0, size: 4 }, Class::AtomicMove);
        }
        let last_clock = detector.races.exit(&mut self.thread.race);
        let mut threads = lock(&detector.threads);
        let record = threads.records.entry(id).or_default();
        (record.last_clock, record.last_past) = (Some(last_clock), self.thread.pass_on());
        threads.ended.push_back(id);
        if threads.ended.len() > REMEMBERED_HISTORIES
            && let Some(oldest) = threads.ended.pop_front()
        {
            threads.records.entry(oldest).or_default().history = None;
        }
    }

    /// One thread could run the whole of a short loop in a slice, and then no iterations would race.
    pub fn took_work(&mut self, took: bool) {
        /// A switch costs microseconds, so only a thread's first pieces of a loop are worth one each.
        const SPREAD: u32 = 16;
        self.thread.pieces_taken = if took { self.thread.pieces_taken.saturating_add(1) } else { 0 };
        if (1..=SPREAD).contains(&self.thread.pieces_taken) {
            self.guest.give_way();
        }
    }

    /// The thread that a `pthread_t` of the program's stands for, which must not have been joined.
    pub fn thread_meant_by(&mut self, pointer: GuestAddr, what: What) -> Option<ThreadId> {
        let target = lock(&self.detector.threads).by_pointer.get(&pointer).copied();
        let was_joined = |id| lock(&self.detector.threads).record(id).is_some_and(|record| record.is_reaped);
        if target.is_some_and(was_joined) {
            self.report_bad_thread(what);
        }
        target
    }

    /// Returns the number of the thread to be joined, or zero. By the call's end its pointer may be another's.
    pub fn begin_join(&mut self, pointer: GuestAddr) -> u64 {
        let target = self.thread_meant_by(pointer, What::Join);
        self.thread.awaits = target.map(Awaited::Thread);
        target.map_or(0, |id| id.0.into())
    }

    pub fn joined(&mut self, target: u64) {
        self.thread.next_segment();
        if let Some(record) = lock(&self.detector.threads).records.get_mut(&ThreadId(target as u32)) {
            (record.joined, record.is_reaped) = (Some(self.thread.stamp()), true);
            record.last_clock.take().inspect(|clock| self.thread.race.acquire(clock));
            self.thread.past.join(&std::mem::take(&mut record.last_past));
        }
    }

    /// This thread has waited for these to do their work, though not by joining them.
    pub fn outlived(&mut self, others: &[ThreadId]) {
        self.thread.next_segment();
        self.thread.has_news |= self.detector.order.is_in_use();
        let mut threads = lock(&self.detector.threads);
        for other in others {
            if let Some(record) = threads.records.get_mut(other) {
                record.joined.get_or_insert(self.thread.stamp());
            }
        }
    }

    pub fn is_live(&self, thread: ThreadId) -> bool {
        lock(&self.detector.threads).live.contains_key(&thread)
    }

    /// Names the thread with this pointer, or else this one.
    pub fn name_thread(&mut self, pointer: Option<GuestAddr>, name: GuestAddr) {
        self.name_thread_within(pointer, name, LONGEST_NAME);
    }

    /// The name ends at a NUL, or after `limit` bytes.
    pub fn name_thread_within(&mut self, pointer: Option<GuestAddr>, name: GuestAddr, limit: u64) {
        let Ok(name) = memory::read_string(name, limit.min(LONGEST_NAME)) else { return };
        let mut threads = lock(&self.detector.threads);
        let id = pointer.map_or(Some(self.thread.id), |pointer| threads.by_pointer.get(&pointer).copied());
        if let Some(record) = id.and_then(|id| threads.records.get_mut(&id)) {
            record.name = Some(reports::text_from_bytes(name.as_encoded_bytes()));
        }
    }
}
