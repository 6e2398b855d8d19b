//! Hands out permits to run. Guest code, and the tool, run only under a permit.
//!
//! [`Schedule::Fair`] has one permit, which goes round the runnable threads first in, first out. A
//! thread gives it up when its slice ends, or when it blocks, yields or spins. [`Schedule::Parallel`]
//! has one for every thread, and takes them back only to stop the world.
//!
//! Most system calls that may block do not, so the only permit is merely *lent* for one. The first thread
//! in the queue is woken on the caller's core (see [`steering`]), where it gets to run when the caller
//! sleeps, and takes the permit if it finds it still lent. That needs no timer, and leaves the call as it
//! is: trying it first without blocking would change short reads and writes, and their signals.
//! Under `parallel` a loan is a flag in the thread's own seat, and is called in only to stop the world.
//!
//! Invariant: every live thread holds a permit, is in the queue, waits on a futex here, or is in the kernel.
//! While the only permit is lent, the first in the queue has been told to stand by.

mod futex;
mod head_start;
mod seat;
mod slice;
mod steering;

use std::collections::VecDeque;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicUsize};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use syscalls::Errno;

pub(crate) use futex::{Deadline, Wait, Woken};
pub(crate) use head_start::{HeadStart, head_start};
pub(crate) use seat::Seat;
use seat::Summons;
pub(crate) use slice::{QUANTUM, SYSCALL_COST, Slice};
use steering::{CALLER, Steered};

use crate::{ThreadId, lock};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Schedule {
    #[default]
    Fair,
    Parallel,
}

#[derive(Default)]
pub(crate) struct State {
    running: usize,
    /// How many in the queue have just woken.
    woken: usize,
    /// With whether the thread has just woken or started, rather than used up a slice.
    queue: VecDeque<(Arc<Seat>, bool)>,
    /// The address of the seat of a thread that is in the kernel, with a permit that may be taken.
    lender: Option<usize>,
    /// The thread that is being woken. Whoever next gets to run, that or its waker, lets it go.
    steered: Option<Steered>,
    stopped: bool,
    budgets: FxHashMap<ThreadId, &'static AtomicI32>,
    /// Of every thread that has had company.
    seats: FxHashMap<ThreadId, Arc<Seat>>,
    futexes: futex::Futexes,
}

impl State {
    fn push_woken(&mut self, seat: Arc<Seat>) {
        self.queue.push_back((seat, true));
        self.woken += 1;
    }

    /// Returns how many permits are still out.
    fn take_lent_permits(&mut self) -> usize {
        if self.running > 1 {
            self.running -= self.seats.values().filter(|seat| seat.lent.swap(false, Acquire)).count();
        }
        self.running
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

    /// `spawn` makes a host thread and returns its kernel id.
    pub fn place_new_thread(&self, spawn: impl FnOnce() -> Result<u32, Errno>) -> Result<u32, Errno> {
        let parent = (self.schedule == Schedule::Fair).then(|| Steered::here(CALLER)).flatten();
        let child = spawn()?;
        parent.inspect(|parent| parent.release_heir(child));
        Ok(child)
    }

    /// Adds a new thread, which waits at its seat.
    pub fn admit(&self, parent: (ThreadId, Arc<Seat>), (id, seat): (ThreadId, Arc<Seat>)) {
        parent.1.occupy();
        let mut state = lock(&self.state);
        state.seats.extend([parent, (id, seat.clone())]);
        self.live.fetch_add(1, Relaxed);
        state.push_woken(seat);
        self.hand_out(state);
    }

    /// Counts a thread out, unless it is the last. It keeps its permit until [`Scheduler::depart`].
    pub fn sign_off(&self, id: ThreadId) -> bool {
        let mut state = lock(&self.state);
        state.budgets.remove(&id);
        state.seats.remove(&id);
        !self.is_only_thread() && self.live.fetch_sub(1, Relaxed) > 1
    }

    pub fn depart(&self) {
        let mut state = lock(&self.state);
        state.running -= 1;
        self.nudge_if_stalled(&mut state);
        self.hand_out(state);
    }

    /// For a thread about to make a call that may block, but often does not.
    pub fn lend(&self, seat: &Arc<Seat>) {
        if self.schedule == Schedule::Parallel {
            seat.lent.store(true, Release);
            if self.stopping.load(Relaxed) {
                self.all_stopped.notify_one();
            }
            return;
        }
        let mut state = lock(&self.state);
        let Some((next, _)) = state.queue.front() else {
            state.running -= 1;
            return self.hand_out(state);
        };
        let sleeper = next.summon(Summons::StandBy).then(|| next.clone());
        state.lender = Some(Arc::as_ptr(seat).addr());
        if let Some(sleeper) = sleeper {
            self.wake_here(state, &sleeper);
        }
    }

    /// For a thread that comes back from the kernel. Returns whether it had lost its permit.
    pub fn acquire(&self, seat: &Arc<Seat>) -> bool {
        !seat.lent.swap(false, Acquire) && self.enqueue(lock(&self.state), seat)
    }

    fn enqueue(&self, mut state: MutexGuard<State>, seat: &Arc<Seat>) -> bool {
        if state.lender.take_if(|lender| *lender == Arc::as_ptr(seat).addr()).is_some() {
            return false;
        }
        if state.queue.is_empty() && self.has_spare_permit(&state) {
            state.running += 1;
            return true;
        }
        state.push_woken(seat.clone());
        self.hand_out(state);
        self.await_permit(seat);
        true
    }

    /// For a thread that is in the queue, or will be put there.
    pub fn await_permit(&self, seat: &Seat) {
        loop {
            seat.sleep();
            if self.schedule == Schedule::Parallel && seat.take(Summons::Permit) {
                return;
            }
            let mut state = lock(&self.state);
            state.steered = None;
            if seat.take(Summons::Permit) {
                return;
            }
            if state.lender.take().is_some() {
                state.running -= 1;
                self.hand_out(state);
            } else {
                seat.take(Summons::StandBy);
            }
        }
    }

    fn wake_here(&self, mut state: MutexGuard<State>, seat: &Seat) {
        state.steered = None;
        state.steered = Steered::here(seat.kernel_id());
        drop(state);
        seat.wake();
        lock(&self.state).steered = None;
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
        self.await_permit(seat);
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
        let mut sleepers = SmallVec::<[Arc<Seat>; 2]>::new();
        while self.has_spare_permit(&state)
            && let Some((seat, has_woken)) = state.queue.pop_front()
        {
            state.running += 1;
            state.woken -= usize::from(has_woken);
            if seat.summon(Summons::Permit) {
                sleepers.push(seat);
            }
        }
        self.queued.store(state.queue.len(), Relaxed);
        self.woken.store(state.woken, Relaxed);
        if state.stopped {
            self.all_stopped.notify_one();
        }
        if let ([next], Schedule::Fair) = (&sleepers[..], self.schedule) {
            return self.wake_here(state, next);
        }
        drop(state);
        sleepers.iter().for_each(|seat| seat.wake());
    }

    /// Waits until the caller has the only permit. Fails if another thread is already doing so.
    pub fn stop_the_world(&self) -> bool {
        let mut state = lock(&self.state);
        if std::mem::replace(&mut state.stopped, true) {
            return false;
        }
        self.stopping.store(true, Release);
        while state.take_lent_permits() > 1 {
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
            state.seats.clear();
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
