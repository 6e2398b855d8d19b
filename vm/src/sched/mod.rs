//! Hands out permits to run. Guest code, and the tool, run only under a permit.
//!
//! [`Schedule::Fair`] has one permit, which goes round the runnable threads first in, first out. A
//! thread gives it up when its slice ends, or when it blocks, yields or spins. [`Schedule::Parallel`]
//! has one for every thread, and takes them back only to stop the world.
//!
//! Invariant: every live thread holds a permit, is in the queue, waits on a futex here, or is in the kernel.

mod futex;
mod slice;

use std::collections::VecDeque;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU32, AtomicU64, AtomicUsize};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use syscalls::Sysno;

pub(crate) use futex::{Deadline, Wait, Woken};
pub(crate) use slice::{QUANTUM, SYSCALL_COST, Slice};

use crate::host::call::{address, call};
use crate::{ThreadId, lock};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Schedule {
    #[default]
    Fair,
    Parallel,
}

const PRIVATE: u64 = libc::FUTEX_PRIVATE_FLAG as u64;

/// Where a thread sleeps until it is given a permit.
#[derive(Default)]
pub(crate) struct Seat {
    granted: AtomicU32,
    /// The guest futex that it waits on, or zero.
    futex: AtomicU64,
    /// It was woken only to notice that every thread is stuck.
    nudged: AtomicBool,
}

impl Seat {
    pub fn wait(&self) {
        while self.granted.swap(0, Acquire) == 0 {
            let _ = call(Sysno::futex, [address(&self.granted), libc::FUTEX_WAIT as u64 | PRIVATE, 0, 0]);
        }
    }

    fn grant(&self) {
        self.granted.store(1, Release);
        let _ = call(Sysno::futex, [address(&self.granted), libc::FUTEX_WAKE as u64 | PRIVATE, 1]);
    }
}

#[derive(Default)]
pub(crate) struct State {
    running: usize,
    /// How many in the queue have just woken.
    woken: usize,
    /// With whether the thread has just woken or started, rather than used up a slice.
    queue: VecDeque<(Arc<Seat>, bool)>,
    stopped: bool,
    budgets: FxHashMap<ThreadId, &'static AtomicI32>,
    futexes: futex::Futexes,
}

impl State {
    fn push_woken(&mut self, seat: Arc<Seat>) {
        self.queue.push_back((seat, true));
        self.woken += 1;
    }
}

pub(crate) struct Scheduler {
    pub schedule: Schedule,
    state: Mutex<State>,
    all_stopped: Condvar,
    // Copies of what is in `state`, for the running thread to read with no lock.
    live: AtomicUsize,
    queued: AtomicUsize,
    woken: AtomicUsize,
    stopping: AtomicBool,
}

impl Scheduler {
    /// The calling thread has a permit.
    pub fn new(schedule: Schedule) -> Self {
        Self {
            schedule,
            state: Mutex::new(State { running: 1, ..State::default() }),
            all_stopped: Condvar::new(),
            live: AtomicUsize::new(1),
            queued: AtomicUsize::new(0),
            woken: AtomicUsize::new(0),
            stopping: AtomicBool::new(false),
        }
    }

    pub fn is_only_thread(&self) -> bool {
        self.live.load(Relaxed) == 1
    }

    pub fn register(&self, id: ThreadId, budget: &'static AtomicI32) {
        lock(&self.state).budgets.insert(id, budget);
    }

    pub fn budget_of(&self, id: ThreadId) -> Option<*const AtomicI32> {
        lock(&self.state).budgets.get(&id).map(|&budget| std::ptr::from_ref(budget))
    }

    /// Adds a new thread, which waits at `seat`.
    pub fn admit(&self, seat: &Arc<Seat>) {
        let mut state = lock(&self.state);
        self.live.fetch_add(1, Relaxed);
        state.push_woken(seat.clone());
        self.hand_out(state);
    }

    /// Counts a thread out, unless it is the last. It keeps its permit until [`Scheduler::depart`].
    pub fn sign_off(&self, id: ThreadId) -> bool {
        let mut state = lock(&self.state);
        state.budgets.remove(&id);
        !self.is_only_thread() && self.live.fetch_sub(1, Relaxed) > 1
    }

    pub fn depart(&self) {
        let mut state = lock(&self.state);
        state.running -= 1;
        self.nudge_if_stalled(&mut state);
        self.hand_out(state);
    }

    pub fn release(&self) {
        let mut state = lock(&self.state);
        state.running -= 1;
        self.hand_out(state);
    }

    /// For a thread that comes back from the kernel.
    pub fn acquire(&self, seat: &Arc<Seat>) {
        self.enqueue(lock(&self.state), seat);
    }

    fn enqueue(&self, mut state: MutexGuard<State>, seat: &Arc<Seat>) {
        if state.queue.is_empty() && self.has_spare_permit(&state) {
            state.running += 1;
            return;
        }
        state.push_woken(seat.clone());
        self.hand_out(state);
        seat.wait();
    }

    /// Goes to the back of the queue. Returns whether anyone else had a turn.
    pub fn pass(&self, seat: &Arc<Seat>) -> bool {
        let mut state = lock(&self.state);
        if state.queue.is_empty() && !state.stopped {
            return false;
        }
        state.running -= 1;
        state.queue.push_back((seat.clone(), false));
        self.hand_out(state);
        seat.wait();
        true
    }

    /// Asked at the end of each quantum.
    pub fn wants_switch(&self, slice: &mut Slice, spun: bool) -> bool {
        let contended = self.queued.load(Relaxed) != 0;
        let urgent = self.woken.load(Relaxed) != 0;
        self.stopping.load(Acquire) || contended && (spun || slice.is_over(urgent))
    }

    fn has_spare_permit(&self, state: &State) -> bool {
        !state.stopped && (state.running == 0 || self.schedule == Schedule::Parallel)
    }

    fn hand_out(&self, mut state: MutexGuard<State>) {
        let mut granted = SmallVec::<[Arc<Seat>; 2]>::new();
        while self.has_spare_permit(&state)
            && let Some((seat, has_woken)) = state.queue.pop_front()
        {
            state.running += 1;
            state.woken -= usize::from(has_woken);
            granted.push(seat);
        }
        self.queued.store(state.queue.len(), Relaxed);
        self.woken.store(state.woken, Relaxed);
        if state.stopped {
            self.all_stopped.notify_one();
        }
        drop(state);
        granted.iter().for_each(|seat| seat.grant());
    }

    /// Waits until the caller has the only permit. Fails if another thread is already doing so.
    pub fn stop_the_world(&self) -> bool {
        let mut state = lock(&self.state);
        if std::mem::replace(&mut state.stopped, true) {
            return false;
        }
        self.stopping.store(true, Release);
        while state.running > 1 {
            state.budgets.values().for_each(|budget| budget.store(-1, Release));
            // A thread may have refilled its budget just after we emptied it, or not have had one yet.
            let again = std::time::Duration::from_millis(1);
            state = self.all_stopped.wait_timeout(state, again).unwrap_or_else(PoisonError::into_inner).0;
        }
        true
    }

    pub fn restart_the_world(&self) {
        let mut state = lock(&self.state);
        state.stopped = false;
        self.stopping.store(false, Relaxed);
        self.hand_out(state);
    }

    /// Runs `fork` with no other thread inside the scheduler, and leaves only the caller in the child.
    pub fn across_fork<R>(
        &self,
        id: ThreadId,
        fork: impl FnOnce() -> R,
        is_child: impl FnOnce(&R) -> bool,
    ) -> R {
        let mut state = lock(&self.state);
        let result = fork();
        if is_child(&result) {
            state.queue.clear();
            state.woken = 0;
            state.futexes = futex::Futexes::default();
            state.budgets.retain(|&thread, _| thread == id);
            self.live.store(1, Relaxed);
            self.queued.store(0, Relaxed);
            self.woken.store(0, Relaxed);
        }
        result
    }
}
