//! The guest's futexes in private memory.
//!
//! A woken thread moves straight to the queue, and its host thread sleeps on until it has a permit.
//! Keeping the waiters here also tells us when every thread is stuck.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use rustc_hash::FxHashMap;
use syscalls::Errno;

use super::steering::CORES;
use super::{Schedule, Scheduler, Seat, State, Summons};
use crate::{GuestAddr, lock, memory};

/// How long every thread must be stuck before the tool hears of it, in case a signal is on its way.
const STALL_NANOSECONDS: u64 = 300_000_000;

#[derive(Clone, Copy)]
pub(crate) enum Deadline {
    /// Seconds and nanoseconds from now.
    After([u64; 2]),
    At {
        time: [u64; 2],
        realtime: bool,
    },
}

pub(crate) struct Wait {
    pub word: GuestAddr,
    pub expected: u32,
    pub bits: u32,
    pub deadline: Option<Deadline>,
    /// Come back with [`Woken::Stalled`] if nothing else can run.
    pub watch_for_stall: bool,
}

pub(crate) enum Woken {
    ByThread,
    /// Wait again, and watch for a stall.
    Nudged,
    Stalled,
}

struct Waiter {
    seat: Arc<Seat>,
    bits: u32,
    for_ever: bool,
}

#[derive(Default)]
pub(super) struct Futexes {
    waiters: FxHashMap<GuestAddr, VecDeque<Waiter>>,
    for_ever: usize,
    /// Counts the waits that have ended.
    progress: u64,
}

impl Futexes {
    fn add(&mut self, word: GuestAddr, waiter: Waiter) {
        waiter.seat.futex.store(word.0, Relaxed);
        self.for_ever += usize::from(waiter.for_ever);
        self.waiters.entry(word).or_default().push_back(waiter);
    }

    fn take(&mut self, word: GuestAddr, wanted: impl Fn(&Waiter) -> bool) -> Option<Waiter> {
        let Entry::Occupied(mut entry) = self.waiters.entry(word) else { return None };
        let position = entry.get().iter().position(wanted)?;
        let waiter = entry.get_mut().remove(position)?;
        if entry.get().is_empty() {
            entry.remove();
        }
        waiter.seat.futex.store(0, Relaxed);
        self.for_ever -= usize::from(waiter.for_ever);
        self.progress += 1;
        Some(waiter)
    }
}

impl State {
    fn wake(&mut self, word: GuestAddr, count: u32, bits: u32) -> u64 {
        let mut woken = 0;
        while woken < count
            && let Some(waiter) = self.futexes.take(word, |waiter| waiter.bits & bits != 0)
        {
            self.push_woken(waiter.seat);
            woken += 1;
        }
        woken.into()
    }
}

impl Scheduler {
    fn is_stalled(&self, state: &State) -> bool {
        state.running == 0 && state.futexes.for_ever == self.live.load(Relaxed)
    }

    /// When the last thread that could run exits, one of the sleepers has to notice.
    pub(super) fn nudge_if_stalled(&self, state: &mut State) {
        if self.is_stalled(state)
            && let Some(&word) = state.futexes.waiters.keys().next()
            && let Some(waiter) = state.futexes.take(word, |_| true)
        {
            waiter.seat.nudged.store(true, Relaxed);
            state.push_woken(waiter.seat);
        }
    }

    /// The caller has a permit before and after.
    pub fn futex_wait(&self, seat: &Arc<Seat>, wait: &Wait) -> Result<Woken, Errno> {
        let mut state = lock(&self.state);
        if memory::read_u32(wait.word)? != wait.expected {
            return Err(Errno::EAGAIN);
        }
        let waiter = Waiter { seat: seat.clone(), bits: wait.bits, for_ever: wait.deadline.is_none() };
        state.futexes.add(wait.word, waiter);
        state.running -= 1;
        let watching = (wait.watch_for_stall && self.is_stalled(&state)).then_some(state.futexes.progress);
        // The thread that will wake this one is then probably running.
        let has_spare_core = self.schedule == Schedule::Parallel && (1..*CORES).contains(&state.running);
        self.hand_out(state);
        if has_spare_core {
            seat.linger();
        }

        let deadline = wait.deadline.or(watching.map(|_| Deadline::After([0, STALL_NANOSECONDS])));
        if let Err(errno) = seat.doze(deadline) {
            let mut state = lock(&self.state);
            let stalled = watching == Some(state.futexes.progress);
            let word = GuestAddr(seat.futex.load(Relaxed));
            if state.futexes.take(word, |waiter| Arc::ptr_eq(&waiter.seat, seat)).is_some() {
                self.enqueue(state, seat);
                return match errno {
                    Errno::ETIMEDOUT if watching.is_some() => {
                        Ok(if stalled { Woken::Stalled } else { Woken::Nudged })
                    }
                    errno => Err(errno),
                };
            }
        }
        self.await_permit(seat);
        Ok(if seat.nudged.swap(false, Relaxed) { Woken::Nudged } else { Woken::ByThread })
    }

    /// Gets a permit for a seat whose user was killed without one, wherever it was waiting.
    pub fn reclaim(&self, seat: &Arc<Seat>) {
        if seat.lent.swap(false, Relaxed) {
            return;
        }
        let mut state = lock(&self.state);
        state.futexes.take(GuestAddr(seat.futex.load(Relaxed)), |waiter| Arc::ptr_eq(&waiter.seat, seat));
        if seat.has(Summons::Permit) || state.queue.iter().any(|(queued, _)| Arc::ptr_eq(queued, seat)) {
            drop(state);
            return self.await_permit(seat);
        }
        self.enqueue(state, seat);
    }

    pub fn futex_wake(&self, word: GuestAddr, count: u32, bits: u32) -> u64 {
        let mut state = lock(&self.state);
        let woken = state.wake(word, count, bits);
        self.hand_out(state);
        woken
    }

    /// Wakes some waiters and moves some more to `to`, if the word still holds what is `expected`.
    pub fn futex_requeue(
        &self,
        from: GuestAddr,
        to: GuestAddr,
        counts: [u32; 2],
        expected: Option<u32>,
    ) -> Result<u64, Errno> {
        let mut state = lock(&self.state);
        if let Some(expected) = expected
            && memory::read_u32(from)? != expected
        {
            return Err(Errno::EAGAIN);
        }
        let woken = state.wake(from, counts[0], u32::MAX);
        let moved: Vec<_> = (0..counts[1]).map_while(|_| state.futexes.take(from, |_| true)).collect();
        let total = woken + moved.len() as u64;
        moved.into_iter().for_each(|waiter| state.futexes.add(to, waiter));
        self.hand_out(state);
        Ok(total)
    }
}
