//! What programs say about their own synchronisation and memory, in any of four vocabularies.
//!
//! Invariant: an annotation never changes what the program does, and one that is malformed has no effect.

mod fibers;
mod functions;
mod own;
mod print;
mod valgrind;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use locks::{Attempt, Mode};
use race::Kind;
use reports::LockKind;
use rustc_hash::{FxHashMap, FxHashSet};

pub(crate) use functions::{Annotation, FUNCTIONS, drop_folded};

use crate::event::Event;
use crate::intervals::Intervals;
use crate::lock;
use crate::sync::{Awaited, Key, Object};

#[derive(Default)]
pub(crate) struct Annotations {
    /// Spares every `free` the lock while there is nothing to forget.
    in_use: AtomicBool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    objects: BTreeMap<(u64, Key), Option<Object>>,
    ignored: Intervals,
    ignores_everything: bool,
    lent_to_library: Intervals,
    pools: FxHashSet<u64>,
    stacks: FxHashMap<u64, Range<u64>>,
    stacks_registered: u64,
    fibers: FxHashMap<fibers::Name, fibers::Fiber>,
}

/// A thread's place in the annotations that come in pairs.
#[derive(Default)]
pub(crate) struct Progress {
    /// The acquisition under way is a try.
    is_trying: bool,
    /// How deep the recursive hold was that it last let go of whole.
    suspended_levels: u32,
    fiber: fibers::Running,
}

impl Annotations {
    fn change<R>(&self, change: impl FnOnce(&mut State) -> R) -> R {
        self.in_use.store(true, Relaxed);
        change(&mut lock(&self.state))
    }

    pub fn with_object<R>(&self, key: Key, work: impl FnOnce(&mut Option<Object>) -> R) -> R {
        self.change(|state| {
            let object = state.objects.entry((key.address(), key)).or_default();
            let result = work(object);
            if object.is_none() {
                state.objects.remove(&(key.address(), key));
            }
            result
        })
    }

    pub fn lend_to_library(&self, buffer: Range<u64>) {
        if buffer.start != 0 {
            self.change(|state| state.lent_to_library.insert(buffer));
        }
    }

    pub fn is_ignored(&self, address: u64) -> bool {
        self.in_use.load(Relaxed) && {
            let state = lock(&self.state);
            state.ignores_everything || state.ignored.contains(address)
        }
    }

    pub fn is_lent_to_library(&self, address: u64) -> bool {
        lock(&self.state).lent_to_library.contains(address)
    }
}

fn span(start: u64, len: u64) -> Range<u64> {
    start..start.saturating_add(len)
}

fn keys_in(range: &Range<u64>) -> Range<(u64, Key)> {
    (range.start, Key::Native(0))..(range.end, Key::Native(0))
}

impl Event<'_, '_> {
    pub fn client_request(&mut self, request: [u64; 6]) -> Option<u64> {
        let [code, a, b, c, d, _] = request;
        match code.checked_sub(own::BASE) {
            Some(offset @ ..0x1_0000) => self.own_request(offset, [a, b]),
            _ => self.valgrind_request(code, [a, b, c, d]),
        }
    }

    /// The memory has gone, and with it whatever was said about it.
    #[inline]
    pub fn forget_annotations(&mut self, range: Range<u64>) {
        if self.detector.annotations.in_use.load(Relaxed) && !range.is_empty() {
            self.remove_annotations(range);
        }
    }

    #[inline(never)]
    fn remove_annotations(&mut self, range: Range<u64>) {
        let mut state = lock(&self.detector.annotations.state);
        // A tag outlives its memory: a consumer may acquire it after the producer has freed that.
        let dead =
            state.objects.extract_if(keys_in(&range), |(_, key), _| !matches!(key, Key::HappensBefore(_)));
        dead.filter_map(|(_, object)| object).for_each(|object| self.object_died(object));
        state.ignored.remove(range.clone());
        state.lent_to_library.remove(range);
    }

    /// A custom allocator hands the range out.
    fn allocated_from_pool(&mut self, range: Range<u64>) {
        self.renew(range.clone());
        self.forget_annotations(range);
    }

    /// The range has no history, but locks in it may be held and in use still.
    fn clean(&mut self, range: Range<u64>) {
        self.forget_history(range.clone());
        self.detector.annotations.change(|state| {
            state.ignored.remove(range.clone());
            let objects = state.objects.range_mut(keys_in(&range)).filter_map(|(_, object)| object.as_mut());
            objects.for_each(|object| self.refresh(object));
        });
    }

    fn forget_history(&mut self, range: Range<u64>) {
        self.detector.races.forget(range.clone());
        self.refresh_objects(range);
    }

    fn set_ignored(&mut self, range: Range<u64>, ignored: bool) {
        self.detector.annotations.change(|state| match ignored {
            true => state.ignored.insert(range.clone()),
            false => state.ignored.remove(range.clone()),
        });
        if !ignored {
            // Accesses were recorded meanwhile, and would be held against later ones.
            self.forget_history(range);
        }
    }

    pub fn ignore_accesses(&mut self, begin: bool) {
        self.thread.race.ignore(Kind::Read, begin);
        self.thread.race.ignore(Kind::Write, begin);
    }

    fn acquiring(&mut self, address: u64, mode: Mode, attempt: Attempt) {
        self.thread.annotating.is_trying = attempt == Attempt::Try;
        let awaited = Awaited::Lock(Key::AnnotatedLock(address), kind_for(mode), mode);
        self.thread.awaits = (attempt == Attempt::Blocking).then_some(awaited);
    }

    fn acquired(&mut self, address: u64, mode: Mode, attempt: Attempt) {
        self.stop_waiting();
        self.annotated_lock_granted(address, kind_for(mode), mode, attempt);
    }
}

fn kind_for(mode: Mode) -> LockKind {
    if mode == Mode::Shared { LockKind::Rwlock } else { LockKind::Mutex }
}

fn mode_of(is_shared: bool) -> Mode {
    if is_shared { Mode::Shared } else { Mode::Exclusive }
}

fn attempt_of(is_try: bool) -> Attempt {
    if is_try { Attempt::Try } else { Attempt::Blocking }
}
