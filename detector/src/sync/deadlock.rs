//! Deadlocks that really happen: a cycle of waits, or a process in which no thread can run.

use locks::{Blocked, Hang, Mode, Wait, explain_hang, wait_cycles};
use reports::LockKind;
use rustc_hash::{FxHashMap, FxHashSet};
use vm::{GuestAddr, StackId, ThreadId};

use super::Key;
use crate::event::Event;
use crate::lock;
use crate::report::{Step, Stuck};

#[derive(Clone, Copy)]
pub(crate) enum Awaited {
    Lock(Key, LockKind, Mode),
    Object(Key, LockKind),
    /// A condition variable, and then its mutex.
    Condition(Key, Key),
    Thread(ThreadId),
}

/// How far into a lock the word may lie that its waiters sleep on.
const LIBRARY_MUTEX_REACH: u64 = 8;
const ANNOTATED_LOCK_REACH: u64 = 64;

/// What each thread that sleeps or spins with no time-out, or finds a semaphore empty, waits for, and where.
pub(crate) type Waits = FxHashMap<ThreadId, (Awaited, StackId)>;

impl Event<'_, '_> {
    pub fn blocking(&mut self, word: GuestAddr) {
        if !self.thread.is_spinning {
            let awaited = self.awaited_at(word);
            self.wait_for(awaited);
        }
    }

    /// What a thread that is stopped waits for, with or without a time-out.
    pub fn awaited_now(&mut self) -> Option<Awaited> {
        use libc::{FUTEX_LOCK_PI, FUTEX_LOCK_PI2, FUTEX_WAIT, FUTEX_WAIT_BITSET};
        if self.thread.is_spinning {
            return lock(&self.detector.waits).get(&self.thread.id).map(|&(awaited, _)| awaited);
        }
        let call = self.guest.system_call().filter(|call| call.number as i64 == libc::SYS_futex)?;
        let command = call.args[1] as i32 & libc::FUTEX_CMD_MASK;
        matches!(command, FUTEX_WAIT | FUTEX_WAIT_BITSET | FUTEX_LOCK_PI | FUTEX_LOCK_PI2)
            .then(|| self.awaited_at(GuestAddr(call.args[0])))
    }

    /// The acquisitions that keep a thread from what it waits for.
    pub fn holds_against(&mut self, awaited: Awaited) -> Vec<Step> {
        let Awaited::Lock(key, ..) = awaited else { return Vec::new() };
        self.holders(key).iter().map(|holder| holder.step()).collect()
    }

    /// What a sleep on `word` is for.
    fn awaited_at(&mut self, word: GuestAddr) -> Awaited {
        let is_in = |key: Key, reach| word.0.wrapping_sub(key.address()) < reach;
        let awaited = match self.thread.awaits {
            Some(Awaited::Condition(_, mutex)) if is_in(mutex, LIBRARY_MUTEX_REACH) => {
                Some(Awaited::Lock(mutex, LockKind::Mutex, Mode::Exclusive))
            }
            // No annotation says that a wait has timed out, so this sleep may be for something else.
            Some(Awaited::Lock(key @ Key::AnnotatedLock(_), ..)) if !is_in(key, ANNOTATED_LOCK_REACH) => None,
            awaits => awaits,
        };
        let awaited = awaited.or_else(|| self.awaited_rust_lock(word.0));
        awaited.unwrap_or(Awaited::Object(Key::Native(word.0), LockKind::Futex))
    }

    /// The thread wants a lock that it may wait for without ever sleeping.
    #[inline(never)]
    pub fn spin_for(&mut self, key: Key, kind: LockKind, mode: Mode) {
        if !self.holders(key).is_empty() {
            self.thread.is_spinning = true;
            vm::with_vector_state_saved(|| self.wait_for(Awaited::Lock(key, kind, mode)));
        }
    }

    pub(super) fn wait_for(&mut self, awaited: Awaited) {
        self.thread.is_waiting = true;
        lock(&self.detector.waits).insert(self.thread.id, (awaited, self.guest.stack()));
        if matches!(awaited, Awaited::Object(..) | Awaited::Condition(..)) {
            return;
        }
        let (mut blocked, mut next) = (Vec::<Blocked>::new(), vec![self.thread.id]);
        let mut visited = FxHashSet::default();
        while let Some(thread) = next.pop() {
            if let Some(found) = visited.insert(thread).then(|| self.blocked(thread)).flatten() {
                next.extend(found.wait.blockers().iter().map(|blocker| ThreadId(blocker.0)));
                blocked.push(found);
            }
        }
        let cycles = wait_cycles(&blocked);
        cycles.iter().for_each(|cycle| self.deadlocked(cycle));
        // The scheduler would never see a stall if one of the threads spins, or sleeps in the kernel.
        if !cycles.is_empty() && self.is_hopeless(false) {
            self.guest.end_process();
        }
    }

    /// Whether every thread waits for another. Not even a signal's handler can end such waits. One that has
    /// ended, or that a `fork` left behind, counts only in a stall: before that, its waiter may be about to wake.
    fn is_hopeless(&mut self, is_stalled: bool) -> bool {
        let live: FxHashSet<ThreadId> = lock(&self.detector.threads).live.keys().copied().collect();
        live.iter().all(|&thread| {
            let blockers = self.blocked(thread).map(|blocked| blocked.wait.blockers()).unwrap_or_default();
            blockers.iter().any(|blocker| is_stalled || live.contains(&ThreadId(blocker.0)))
        })
    }

    /// The thread's sleep is over, though its hooked call may sleep again.
    #[inline]
    pub fn woke(&mut self) {
        if self.thread.is_waiting && !self.thread.is_spinning {
            self.end_of_wait();
        }
    }

    #[inline]
    pub fn stop_waiting(&mut self) {
        self.thread.awaits = None;
        if self.thread.is_waiting {
            self.end_of_wait();
        }
    }

    #[inline(never)]
    fn end_of_wait(&mut self) {
        (self.thread.is_waiting, self.thread.is_spinning) = (false, false);
        lock(&self.detector.waits).remove(&self.thread.id);
    }

    fn blocked(&mut self, thread: ThreadId) -> Option<Blocked> {
        let (awaited, _) = *lock(&self.detector.waits).get(&thread)?;
        let wait = match awaited {
            Awaited::Lock(key, _, mode) => {
                let holders = self
                    .holders(key)
                    .iter()
                    .map(|holder| (locks::ThreadId(holder.thread.0), holder.mode))
                    .collect();
                Wait::Lock { mode, holders }
            }
            Awaited::Thread(target) => Wait::Join(locks::ThreadId(target.0)),
            Awaited::Object(..) | Awaited::Condition(..) => Wait::Ownerless,
        };
        Some(Blocked { thread: locks::ThreadId(thread.0), wait })
    }

    /// A handler could post a semaphore, and so let its waiter go on beside any cycle.
    pub fn stalled(&mut self, expects_signal: bool) {
        if expects_signal && !self.is_hopeless(true) {
            return;
        }
        let mut threads: Vec<ThreadId> = lock(&self.detector.waits).keys().copied().collect();
        threads.sort();
        let blocked: Vec<Blocked> = threads.into_iter().filter_map(|thread| self.blocked(thread)).collect();
        match explain_hang(&blocked) {
            // Each was reported as it closed.
            Hang::Cycles(_) => {}
            Hang::Stuck(threads) => self.deadlocked(&threads),
        }
        self.guest.end_process();
    }

    fn deadlocked(&mut self, threads: &[locks::ThreadId]) {
        let mut stuck = Vec::new();
        for thread in threads.iter().map(|thread| ThreadId(thread.0)) {
            let Some((awaited, stack)) = lock(&self.detector.waits).get(&thread).copied() else { return };
            stuck.push(Stuck { thread, awaited, stack, holders: self.holds_against(awaited) });
        }
        self.report_deadlock(&stuck);
    }
}
