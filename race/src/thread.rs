//! A thread's vector clock, and the operations that order one thread after another.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use crate::clock::Clock;
use crate::emit::WORDS;
use crate::lease::Note;
use crate::mapping::{LANES, Mapping, PAGE, raise_entry, raise_own, raise_to};
use crate::record::{Context, Epoch, Kind, Record, SHORT_TICK, SLOTS};
use crate::sets::Room;
use crate::slots::{BLIND, Knowledge, Moment};
use crate::transitions::{self, TRANSITIONS, Transition};
use crate::update::SetsMade;
use crate::{Races, lock};

/// From the start of a thread's memory to its clock. The notes on its atomic operations come first.
pub(crate) const CLOCK: usize = 64;
pub(crate) const MEMO: usize = (CLOCK + SLOTS * 4).next_multiple_of(PAGE);
pub(crate) const MEMO_ENTRIES: usize = 1024;
pub(crate) const TRANSITION_TABLE: usize = MEMO + MEMO_ENTRIES * 16;
const END: usize = TRANSITION_TABLE + TRANSITIONS * transitions::WORDS * 8;

/// What a thread's emitted code reads: its [`Note`]s, its clock, a memo of the sets that it is in, and its transitions.
pub(crate) struct Memory {
    mapping: Mapping,
    /// Another thread has taken the present epoch as finished.
    must_tick: AtomicBool,
    set_generation: AtomicU32,
}

impl Memory {
    #[inline]
    fn clock(&self) -> &[AtomicU32] {
        self.mapping.slice(CLOCK, SLOTS)
    }

    #[inline(always)]
    pub fn note(&self, note: Note) -> &AtomicU64 {
        &self.mapping.slice(note as usize * 8, 1)[0]
    }

    #[inline(always)]
    pub fn knows(&self, epoch: Epoch) -> bool {
        epoch.0 <= self.clock()[epoch.slot()].load(Relaxed)
    }

    #[inline(always)]
    pub fn transition(&self, from: [Record; 2], by: Record) -> Transition<'_> {
        let offset = TRANSITION_TABLE + transitions::index(from, by) * transitions::WORDS * 8;
        Transition(self.mapping.slice(offset, transitions::WORDS))
    }

    /// Holds a set's handle, and a [`Record::reminder`] of this thread's part in it.
    pub fn memo(&self, handle: Record) -> &[AtomicU64; 2] {
        &self.mapping.slice(MEMO, MEMO_ENTRIES)[handle.context().0 as usize % MEMO_ENTRIES]
    }
}

pub struct Thread {
    pub(crate) memory: Arc<Memory>,
    pub(crate) epoch: Epoch,
    /// How many groups of entries of the clock may be other than zero.
    groups: usize,
    now: Moment,
    pub(crate) generation: u32,
    /// How many regions that ignore reads, and writes, the thread is in.
    ignoring: [u32; 2],
    /// A bit for each kind of access that is not checked.
    ignored: u64,
    pub(crate) sets_made: SetsMade,
    pub(crate) room: Room,
}

impl Thread {
    /// A count that grows with each of the thread's epochs.
    pub fn time(&self) -> u64 {
        self.now.time
    }

    pub fn epoch(&self) -> Epoch {
        self.epoch
    }

    /// Whether what happened in `epoch` is ordered before what this thread does now.
    #[inline(always)]
    pub fn knows(&self, epoch: Epoch) -> bool {
        self.memory.knows(epoch)
    }

    /// Begins or ends a region in which accesses of one kind are neither checked nor remembered.
    pub fn ignore(&mut self, kind: Kind, begin: bool) {
        let depth = &mut self.ignoring[kind as usize];
        *depth = if begin { depth.saturating_add(1) } else { depth.saturating_sub(1) };
        self.note_ignoring();
    }

    #[inline]
    pub fn ignores(&self, kind: Kind) -> bool {
        self.ignored >> kind as u32 & 1 != 0
    }

    /// What emitted code needs of this thread: see [`crate::emit::Host::words`].
    /// With `wants_atomics`, it leaves every atomic operation to Rust.
    #[inline]
    pub fn words(&self, wants_atomics: bool) -> [u64; WORDS] {
        let ignored = self.ignored | u64::from(wants_atomics) << 2;
        [Record::new(self.epoch, 0xff, Context(0)).0, self.memory.mapping.address(), ignored]
    }

    /// Takes the words back from emitted code, which may have started new epochs.
    #[inline(always)]
    pub fn catch_up(&mut self, words: &[u64]) {
        let epoch = Record(words[0]).epoch();
        self.now.time += u64::from((epoch.0 - self.epoch.0) / SHORT_TICK);
        self.epoch = epoch;
    }

    /// Whether another thread has taken the present epoch as finished.
    pub fn is_overtaken(&self) -> bool {
        self.memory.must_tick.load(Relaxed)
    }

    /// Whether acquiring `clock` would add nothing.
    #[inline]
    pub fn knows_all(&self, clock: &Clock) -> bool {
        let mut entries = clock.entries.as_flattened().iter().zip(self.memory.clock());
        entries.all(|(&entry, own)| entry <= own.load(Relaxed))
    }

    fn note_ignoring(&mut self) {
        let is_blind = self.epoch.slot() == BLIND;
        let bit = |kind: Kind| u64::from(self.ignoring[kind as usize] != 0 || is_blind) << kind as u32;
        self.ignored = bit(Kind::Read) | bit(Kind::Write);
    }

    #[inline(always)]
    pub fn acquire(&mut self, clock: &Clock) {
        if clock.generation == self.generation {
            self.groups = self.groups.max(clock.entries.len());
            if raise_own(self.memory.clock(), &clock.entries) {
                self.learnt();
            }
        }
    }

    /// Adds what this thread knows to `clock`. [`Races::tick`] must follow before its next access.
    #[inline(always)]
    pub fn publish(&self, clock: &mut Clock) {
        if clock.generation != self.generation || clock.entries.len() < self.groups {
            clock.make_room(self.generation, self.groups);
        }
        raise_to(&mut clock.entries[..self.groups], self.memory.clock());
    }

    fn snapshot(&self) -> Arc<Clock> {
        let mut clock = Clock::default();
        self.publish(&mut clock);
        Arc::new(clock)
    }

    /// Starts in a new slot.
    fn enter(&mut self, epoch: Epoch) {
        self.epoch = epoch;
        self.note_ignoring();
        self.begin_leases();
        if epoch.slot() != BLIND {
            self.groups = self.groups.max(epoch.slot() / LANES + 1);
            raise_entry(self.memory.clock(), epoch.slot(), epoch.0);
        }
    }

    fn forget_clock(&mut self) {
        self.memory.clock()[..self.groups * LANES].iter().for_each(|entry| entry.store(0, Relaxed));
        self.groups = 0;
    }
}

impl Races {
    /// A new thread, ordered after all that its parent has done.
    pub fn spawn(&self, id: u32, parent: Option<&mut Thread>) -> io::Result<Thread> {
        let spare = lock(&self.slots).spare_memory.pop();
        let memory = match spare {
            Some(memory) => memory,
            None => Arc::new(Memory {
                mapping: Mapping::new(END)?,
                must_tick: AtomicBool::new(false),
                set_generation: AtomicU32::new(self.set_generation.load(Relaxed)),
            }),
        };
        let (now, generation) = (Moment { thread: id, time: 0 }, self.generation.load(Relaxed));
        let mut thread = Thread {
            memory,
            epoch: Epoch(0),
            groups: 0,
            now,
            generation,
            ignoring: [0; 2],
            ignored: 0,
            sets_made: SetsMade::default(),
            room: Room::default(),
        };
        if let Some(parent) = parent {
            thread.acquire(&parent.snapshot());
            self.tick(parent);
        }
        self.take_slot(&mut thread);
        self.resume(&mut thread);
        Ok(thread)
    }

    /// Returns the clock that whoever joins the thread acquires. The thread must not be used again.
    pub fn exit(&self, thread: &mut Thread) -> Arc<Clock> {
        let knew = thread.snapshot();
        let mut slots = lock(&self.slots);
        slots.vacate(thread.epoch, knew.clone(), self.limits.clock);
        thread.forget_clock();
        thread.take_unsure_load();
        slots.spare_memory.push(thread.memory.clone());
        knew
    }

    fn take_slot(&self, thread: &mut Thread) {
        let mut slots = lock(&self.slots);
        thread.enter(slots.take(thread.now, &thread.memory, self.limits.idle_slots));
        if slots.used_up >= self.limits.idle_slots {
            self.wants_reset.store(true, Relaxed);
        }
    }

    /// Starts a new epoch.
    #[inline(always)]
    pub fn tick(&self, thread: &mut Thread) {
        thread.now.time += 1;
        match thread.epoch.next(self.limits.clock) {
            _ if thread.epoch.slot() == BLIND => {}
            Some(next) => {
                thread.epoch = next;
                raise_entry(thread.memory.clock(), next.slot(), next.0);
            }
            None => self.change_slot(thread),
        }
    }

    #[cold]
    fn change_slot(&self, thread: &mut Thread) {
        lock(&self.slots).vacate(thread.epoch, thread.snapshot(), self.limits.clock);
        self.take_slot(thread);
    }

    #[inline(always)]
    pub fn release(&self, thread: &mut Thread, clock: &mut Clock) {
        thread.publish(clock);
        self.tick(thread);
    }

    /// Catches up with what happened while the thread was stopped.
    pub fn resume(&self, thread: &mut Thread) {
        let (generation, sets) = (self.generation.load(Relaxed), self.set_generation.load(Relaxed));
        if thread.memory.set_generation.load(Relaxed) != sets {
            thread.memory.set_generation.store(sets, Relaxed);
            thread.memory.mapping.discard(MEMO..END);
            thread.room = Room::default();
        }
        if std::mem::replace(&mut thread.generation, generation) != generation {
            thread.forget_clock();
            thread.now.time += 1;
            self.take_slot(thread);
        }
        if thread.memory.must_tick.load(Relaxed) {
            thread.memory.must_tick.store(false, Relaxed);
            self.tick(thread);
        }
    }

    /// Which thread had `epoch`, and when.
    pub fn moment(&self, epoch: Epoch) -> Option<Moment> {
        lock(&self.slots).moment(epoch)
    }

    /// The clock of a release in `epoch` that was recognised only afterwards. It has all that the thread
    /// has learnt since, which can hide a race but never invent one.
    pub fn hindsight(&self, epoch: Epoch) -> Clock {
        let slots = lock(&self.slots);
        let entries = smallvec::smallvec![[0; LANES]; slots.width().div_ceil(LANES)];
        let mut clock = Clock { entries, generation: self.generation.load(Relaxed) };
        match slots.knowledge(epoch) {
            Some(Knowledge::Live(memory)) => {
                raise_to(&mut clock.entries, memory.clock());
                memory.must_tick.store(true, Relaxed);
            }
            Some(Knowledge::Final(knew)) => {
                clock.entries[..knew.entries.len()].copy_from_slice(&knew.entries)
            }
            None => return clock,
        }
        clock.entries.as_flattened_mut()[epoch.slot()] = epoch.0;
        clock
    }
}
