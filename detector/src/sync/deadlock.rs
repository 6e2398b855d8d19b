//! Deadlocks that really happen: a cycle of waits, or a process in which no thread can run.

use locks::{Blocked, Hang, Mode, Wait, explain_hang, wait_cycles};
use reports::LockKind;
use rustc_hash::FxHashMap;
use vm::{GuestAddr, StackId, ThreadId};

use super::Key;
use crate::event::Event;
use crate::lock;
use crate::report::Stuck;

#[derive(Clone, Copy)]
pub(crate) enum Awaited {
    Lock(Key, LockKind, Mode),
    Object(Key, LockKind),
    Thread(ThreadId),
}

/// What each thread that sleeps with no time-out waits for, and where.
pub(crate) type Waits = FxHashMap<ThreadId, (Awaited, StackId)>;

impl Event<'_, '_> {
    pub fn blocking(&mut self, word: GuestAddr) {
        let awaited = self.thread.awaits.or_else(|| self.awaited_rust_lock(word.0));
        let awaited = awaited.unwrap_or(Awaited::Object(Key::Native(word.0), LockKind::Futex));
        self.thread.is_waiting = true;
        lock(&self.detector.waits).insert(self.thread.id, (awaited, self.guest.stack()));
        if matches!(awaited, Awaited::Object(..)) {
            return;
        }
        let (mut blocked, mut next) = (Vec::<Blocked>::new(), vec![self.thread.id]);
        let mut visited = rustc_hash::FxHashSet::default();
        while let Some(thread) = next.pop() {
            if let Some(found) = visited.insert(thread).then(|| self.blocked(thread)).flatten() {
                next.extend(found.wait.blockers().iter().map(|blocker| ThreadId(blocker.0)));
                blocked.push(found);
            }
        }
        wait_cycles(&blocked).iter().for_each(|cycle| self.deadlocked(cycle));
    }

    /// The thread's sleep is over, though its hooked call may sleep again.
    #[inline]
    pub fn woke(&mut self) {
        if std::mem::take(&mut self.thread.is_waiting) {
            lock(&self.detector.waits).remove(&self.thread.id);
        }
    }

    #[inline]
    pub fn stop_waiting(&mut self) {
        self.thread.awaits = None;
        self.woke();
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
            Awaited::Object(..) => Wait::Ownerless,
        };
        Some(Blocked { thread: locks::ThreadId(thread.0), wait })
    }

    /// A handler could post a semaphore or end the process, so then only a cycle is a deadlock.
    pub fn stalled(&mut self, has_handlers: bool) {
        let mut threads: Vec<ThreadId> = lock(&self.detector.waits).keys().copied().collect();
        threads.sort();
        let blocked: Vec<Blocked> = threads.into_iter().filter_map(|thread| self.blocked(thread)).collect();
        match explain_hang(&blocked) {
            // Each was reported as it closed.
            Hang::Cycles(_) => {}
            Hang::Stuck(_) if has_handlers => return,
            Hang::Stuck(threads) => self.deadlocked(&threads),
        }
        self.guest.end_process();
    }

    fn deadlocked(&mut self, threads: &[locks::ThreadId]) {
        let mut stuck = Vec::new();
        for thread in threads.iter().map(|thread| ThreadId(thread.0)) {
            let Some((awaited, stack)) = lock(&self.detector.waits).get(&thread).copied() else { return };
            let holders =
                if let Awaited::Lock(key, ..) = awaited { self.holders(key) } else { Default::default() };
            stuck.push(Stuck {
                thread,
                awaited,
                stack,
                holders: holders.iter().map(|holder| holder.step()).collect(),
            });
        }
        self.report_deadlock(&stuck);
    }
}
