//! Client requests: the annotations of Valgrind's `valgrind.h`, `helgrind.h` and `drd.h`.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use locks::{Attempt, Mode};
use race::Kind;
use reports::{Limit, LockKind, text_from_bytes};
use vm::{GuestAddr, memory};

use crate::event::Event;
use crate::intervals::Intervals;
use crate::lock;
use crate::sync::{Key, Object};

const HELGRIND: u64 = 0x4847_0100;
const CLEAN_MEMORY: u64 = 0x4847_0000;
const DRD: u64 = 0x4452_0000;

/// What the program has said about its memory.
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
    lent_to_library: Intervals,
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
        self.in_use.load(Relaxed) && lock(&self.state).ignored.contains(address)
    }

    pub fn is_lent_to_library(&self, address: u64) -> bool {
        lock(&self.state).lent_to_library.contains(address)
    }

    #[inline]
    pub fn forget(&self, range: Range<u64>) {
        if self.in_use.load(Relaxed) && !range.is_empty() {
            let mut state = lock(&self.state);
            let keys = (range.start, Key::Native(0))..(range.end, Key::Native(0));
            // A tag outlives its memory: a consumer may acquire it after the producer has freed that.
            state
                .objects
                .extract_if(keys, |(_, key), _| !matches!(key, Key::HappensBefore(_)))
                .for_each(drop);
            state.ignored.remove(range.clone());
            state.lent_to_library.remove(range);
        }
    }
}

fn span(start: u64, len: u64) -> Range<u64> {
    start..start.saturating_add(len)
}

impl Event<'_, '_> {
    pub fn client_request(&mut self, [code, a, b, c, ..]: [u64; 6]) -> Option<u64> {
        match code {
            // RUNNING_ON_VALGRIND, behind which programs often keep their annotations.
            0x1001 => return Some(1),
            // COUNT_ERRORS
            0x1201 => return Some(lock(&self.detector.seen).findings),
            // MALLOCLIKE_BLOCK, MEMPOOL_ALLOC
            0x1301 => self.renew(span(a, b)),
            0x1305 => self.renew(span(b, c)),
            // RESIZEINPLACE_BLOCK
            0x130b => self.renew(span(a.saturating_add(b), c.saturating_sub(b))),
            // DISABLE_ERROR_REPORTING and ENABLE_ERROR_REPORTING
            0x1801 => self.thread.muted = self.thread.muted.saturating_add_signed((a as i32).signum()),
            CLEAN_MEMORY => self.clean(span(a, b)),
            HELGRIND..0x4847_0200 => return self.helgrind_request(code - HELGRIND, [a, b]),
            DRD..0x4452_0100 => return self.drd_request(code - DRD, [a, b]),
            _ => {}
        }
        None
    }

    fn clean(&mut self, range: Range<u64>) {
        self.renew(range.clone());
        self.detector.annotations.forget(range);
    }

    fn set_ignored(&mut self, range: Range<u64>, ignored: bool) {
        self.detector.annotations.change(|state| match ignored {
            true => state.ignored.insert(range.clone()),
            false => state.ignored.remove(range.clone()),
        });
        if !ignored {
            // Accesses were recorded meanwhile, and would be held against later ones.
            self.detector.races.forget(range);
        }
    }

    fn helgrind_request(&mut self, offset: u64, [a, b]: [u64; 2]) -> Option<u64> {
        let (lock, semaphore, barrier) =
            (Key::AnnotatedLock(a), Key::AnnotatedSemaphore(a), Key::AnnotatedBarrier(a));
        match offset {
            3 | 14 => self.replace(lock, None),
            4 | 15 => self.destroy(lock),
            5 | 18 => self.unlock(lock, true),
            7 => self.thread.annotated_attempt = if b == 0 { Attempt::Blocking } else { Attempt::Try },
            8 => self.locked(lock, LockKind::Mutex, Mode::Exclusive, self.thread.annotated_attempt),
            17 => self.locked(
                lock,
                LockKind::Rwlock,
                if b == 0 { Mode::Shared } else { Mode::Exclusive },
                Attempt::Blocking,
            ),
            20 | 21 => self.replace(semaphore, None),
            22 => self.signal(semaphore),
            23 => self.receive(semaphore),
            24 => self.init_barrier(barrier, b as u32),
            // There is no request for the end of the wait: the thread acquires at its next event.
            25 => {
                self.arrive(barrier);
                (self.thread.awaits, self.thread.in_annotated_barrier) = (None, true);
            }
            26 => self.replace(barrier, None),
            41 => self.resize_barrier(barrier, b as u32),
            32 => self.unimplemented_annotation(GuestAddr(a)),
            33 => self.signal(Key::HappensBefore(a)),
            34 => self.receive(Key::HappensBefore(a)),
            35 => self.replace(Key::HappensBefore(a), None),
            39 | 40 => self.set_ignored(span(a, b), offset == 39),
            42 => {
                let Some((start, block)) = self.detector.block_at(a) else { return Some(u64::MAX) };
                self.clean(span(start, block.size));
                return Some(block.size);
            }
            _ => {}
        }
        None
    }

    fn drd_request(&mut self, offset: u64, [a, b]: [u64; 2]) -> Option<u64> {
        let semaphore = Key::AnnotatedSemaphore(a);
        match offset {
            0 | 1 => return Some(self.thread.id.0.into()),
            2 | 3 => self.set_ignored(span(a, b), offset == 2),
            6 => self.thread.race.ignore(Kind::Read, a == 0),
            7 => self.thread.race.ignore(Kind::Write, a == 0),
            8 => self.name_thread(None, GuestAddr(a)),
            9 => self.unimplemented_annotation(GuestAddr(a)),
            10 | 11 => self.replace(semaphore, None),
            13 => self.receive(semaphore),
            14 => self.signal(semaphore),
            _ => {}
        }
        None
    }

    /// `helgrind.h` sends only the names of some macros. Those that need no arguments still work.
    fn unimplemented_annotation(&mut self, name: GuestAddr) {
        let name = text_from_bytes(memory::read_string(name, 128).unwrap_or_default().as_encoded_bytes());
        let region = name.strip_prefix("ANNOTATE_IGNORE_").and_then(|rest| rest.rsplit_once('_'));
        match region {
            Some((kinds, edge @ ("BEGIN" | "END")))
                if kinds.contains("READS") || kinds.contains("WRITES") =>
            {
                for (word, kind) in [("READS", Kind::Read), ("WRITES", Kind::Write)] {
                    if kinds.contains(word) {
                        self.thread.race.ignore(kind, edge == "BEGIN");
                    }
                }
            }
            _ => self.detector.reporter.limit(Limit::Other {
                text: format!("{name} has no effect: its header passes no arguments"),
            }),
        }
    }
}
