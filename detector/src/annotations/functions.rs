//! Annotations that are calls: the dynamic annotations, and ThreadSanitizer's interface. A program that
//! was not built for a sanitizer defines these as empty functions, and each is hooked by its name.

use race::{Access, Kind};
use reports::LockKind;
use rustc_hash::FxHashSet;
use vm::GuestAddr;

use super::{attempt_of, mode_of, span};
use crate::event::Event;
use crate::functions::{Function, Scope};
use crate::sync::Key;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Annotation {
    Release,
    Acquire,
    ForgetTag,
    CreateLock,
    DestroyLock,
    Acquired,
    Released,
    BenignByte,
    BenignRange,
    Ignore(Kind, bool),
    IgnoreBoth(bool),
    NewMemory,
    NameThread,
    EnableDetection,
    CreateMutex,
    DestroyMutex,
    BeforeLock,
    AfterLock,
    BeforeUnlock,
    External(Kind),
    CreateFiber,
    CurrentFiber,
    DestroyFiber,
    SwitchToFiber,
}

use Annotation::*;

/// Each row's names are separated by spaces.
pub(crate) const FUNCTIONS: &[(&str, Annotation)] = &[
    ("AnnotateHappensBefore WTFAnnotateHappensBefore AnnotatePCQPut __tsan_release", Release),
    ("AnnotateCondVarSignal AnnotateCondVarSignalAll", Release),
    (
        "AnnotateHappensAfter WTFAnnotateHappensAfter AnnotatePCQGet AnnotateCondVarWait __tsan_acquire",
        Acquire,
    ),
    ("AnnotatePCQCreate AnnotatePCQDestroy", ForgetTag),
    ("AnnotateRWLockCreate", CreateLock),
    ("AnnotateRWLockDestroy", DestroyLock),
    ("AnnotateRWLockAcquired", Acquired),
    ("AnnotateRWLockReleased", Released),
    ("AnnotateBenignRace AnnotateExpectRace", BenignByte),
    ("AnnotateBenignRaceSized WTFAnnotateBenignRaceSized", BenignRange),
    ("AnnotateIgnoreReadsBegin", Ignore(Kind::Read, true)),
    ("AnnotateIgnoreReadsEnd", Ignore(Kind::Read, false)),
    ("AnnotateIgnoreWritesBegin", Ignore(Kind::Write, true)),
    ("AnnotateIgnoreWritesEnd", Ignore(Kind::Write, false)),
    ("AnnotateNewMemory AnnotatePublishMemoryRange AnnotateUnpublishMemoryRange", NewMemory),
    ("AnnotateThreadName", NameThread),
    ("AnnotateEnableRaceDetection", EnableDetection),
    ("__tsan_mutex_create", CreateMutex),
    ("__tsan_mutex_destroy", DestroyMutex),
    ("__tsan_mutex_pre_lock", BeforeLock),
    ("__tsan_mutex_post_lock", AfterLock),
    ("__tsan_mutex_pre_unlock", BeforeUnlock),
    ("__tsan_mutex_pre_signal __tsan_mutex_post_divert", IgnoreBoth(true)),
    ("__tsan_mutex_post_unlock __tsan_mutex_post_signal __tsan_mutex_pre_divert", IgnoreBoth(false)),
    ("__tsan_external_read", External(Kind::Read)),
    ("__tsan_external_write", External(Kind::Write)),
    ("__tsan_create_fiber", CreateFiber),
    ("__tsan_get_current_fiber", CurrentFiber),
    ("__tsan_destroy_fiber", DestroyFiber),
    ("__tsan_switch_to_fiber", SwitchToFiber),
];

const LINKER_INITIALISED: u64 = 1 << 0;
const READ_LOCK: u64 = 1 << 3;
const TRY: u64 = 1 << 4;
const TRY_FAILED: u64 = 1 << 5;
const RECURSIVE_LOCK: u64 = 1 << 6;
const RECURSIVE_UNLOCK: u64 = 1 << 7;
/// A count of levels beyond this is garbage.
const DEEPEST_HOLD: u32 = 1 << 16;

impl Annotation {
    pub fn needs_result(self) -> bool {
        matches!(self, CreateFiber | CurrentFiber)
    }
}

/// A linker may fold empty functions into one, whose calls then mean nothing. Takes those out of `hooks`.
pub(crate) fn drop_folded<T>(
    symbols: &symbols::Module,
    hooks: &mut Vec<T>,
    annotation_at: impl Fn(&T) -> Option<u64>,
) {
    let annotated: FxHashSet<u64> = hooks.iter().filter_map(&annotation_at).collect();
    if annotated.is_empty() {
        return;
    }
    let mut names = rustc_hash::FxHashMap::default();
    let mut folded = FxHashSet::default();
    for function in symbols.functions().filter(|function| annotated.contains(&function.address)) {
        // A compiler's own alias is the name and a suffix.
        let name = function.name.split('.').next().unwrap_or_default();
        let is_annotation = Function::named(name).is_some_and(|(_, scope)| scope == Scope::Annotation);
        if *names.entry(function.address).or_insert(name) != name || !is_annotation {
            folded.insert(function.address);
        }
    }
    hooks.retain(|hook| annotation_at(hook).is_none_or(|address| !folded.contains(&address)));
}

impl Event<'_, '_> {
    #[inline(never)]
    pub fn annotation_called(&mut self, function: Function, annotation: Annotation, args: &[u64; 6]) {
        // The dynamic annotations start with a file and a line.
        let is_sanitizers = function.name().is_some_and(|name| name.starts_with("__tsan_"));
        let [a, b, c] = if is_sanitizers { [args[0], args[1], args[2]] } else { [args[2], args[3], args[4]] };
        let (lock, mode, attempt) =
            (Key::AnnotatedLock(a), mode_of(b & READ_LOCK != 0), attempt_of(b & TRY != 0));
        match annotation {
            Release => self.signal(Key::HappensBefore(a)),
            Acquire => self.receive(Key::HappensBefore(a)),
            ForgetTag => self.replace(Key::HappensBefore(a), None),
            CreateLock => self.replace(lock, None),
            DestroyLock => self.destroy(lock, LockKind::Rwlock),
            // Some headers pass an `int` here and some a `long`.
            Acquired => self.acquired(a, mode_of(b as u32 == 0), locks::Attempt::Blocking),
            Released => self.unlock(lock, LockKind::Rwlock),
            BenignByte => self.set_ignored(span(a, 1), true),
            BenignRange => self.set_ignored(span(a, b), true),
            Ignore(kind, begin) => self.thread.race.ignore(kind, begin),
            IgnoreBoth(begin) => self.ignore_accesses(begin),
            NewMemory => self.clean(span(a, b)),
            NameThread => vm::with_vector_state_saved(|| self.name_thread(None, GuestAddr(a))),
            EnableDetection => {
                self.detector.annotations.change(|state| state.ignores_everything = a as u32 == 0)
            }
            // Such a mutex may be in use before its constructor and after its destructor.
            CreateMutex | DestroyMutex if b & LINKER_INITIALISED != 0 => {}
            CreateMutex => self.replace(lock, None),
            DestroyMutex => self.destroy(lock, LockKind::Mutex),
            BeforeLock => {
                self.acquiring(a, mode, attempt);
                self.ignore_accesses(true);
            }
            AfterLock => {
                self.ignore_accesses(false);
                self.stop_waiting();
                for _ in 0..self.levels_taken(b, c as u32) {
                    self.acquired(a, mode, attempt);
                }
            }
            BeforeUnlock => {
                match (b & RECURSIVE_UNLOCK != 0).then(|| self.suspend_hold(a)).flatten() {
                    Some((_, levels)) => self.thread.annotating.suspended_levels = levels,
                    None => self.unlock(lock, LockKind::Mutex),
                }
                self.ignore_accesses(true);
            }
            External(kind) if self.detector.is_threaded() && a != u64::MAX => {
                self.plain(Access { kind, address: a, size: 1 })
            }
            DestroyFiber => self.destroy_fiber(a),
            SwitchToFiber => self.switch_to_fiber(a),
            External(_) | CreateFiber | CurrentFiber => {}
        }
    }

    /// An empty `__tsan_mutex_pre_unlock` cannot tell the program how many levels to ask for again.
    fn levels_taken(&self, flags: u64, given: u32) -> u32 {
        match given {
            _ if flags & TRY_FAILED != 0 => 0,
            _ if flags & RECURSIVE_LOCK == 0 => 1,
            1..DEEPEST_HOLD => given,
            _ => self.thread.annotating.suspended_levels.max(1),
        }
    }

    #[inline(never)]
    pub fn annotation_returned(&mut self, annotation: Annotation, handle: u64) {
        match annotation {
            CreateFiber => self.create_fiber(handle),
            _ => self.name_running_fiber(handle),
        }
    }
}
