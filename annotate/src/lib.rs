//! Tells unsnarl about a program's own locks, queues, pools and fibers.
//!
//! Natively each function costs about a dozen instructions and has no effect. Anywhere but x86-64 Linux,
//! and under Miri, each is empty. No pointer is ever read through, so all of them are safe.
//!
//! ```
//! use core::sync::atomic::{AtomicBool, Ordering};
//! use unsnarl_annotate::{lock_acquired, lock_acquiring, lock_releasing, Attempt, Mode};
//!
//! struct SpinLock(AtomicBool);
//!
//! impl SpinLock {
//!     fn lock(&self) {
//!         lock_acquiring(self, Mode::Exclusive);
//!         while self.0.swap(true, Ordering::Acquire) {}
//!         lock_acquired(self, Mode::Exclusive, Attempt::Blocking);
//!     }
//!
//!     fn unlock(&self) {
//!         lock_releasing(self);
//!         self.0.store(false, Ordering::Release);
//!     }
//! }
//!
//! let lock = SpinLock(AtomicBool::new(false));
//! lock.lock();
//! lock.unlock();
//! ```

#![no_std]
#![warn(missing_docs)]

mod request;

use request::{send, Request};

/// How a lock is held.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// As a mutex is, or by a writer.
    Exclusive = 0,
    /// By a reader.
    Shared = 1,
}

/// Whether an acquisition would have waited for ever, and so could be part of a deadlock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Attempt {
    /// It would have.
    Blocking = 0,
    /// It would have given up, at once or after a time.
    Try = 2,
}

#[inline(always)]
fn address<T: ?Sized>(pointer: *const T) -> usize {
    pointer as *const () as usize
}

/// Whether the program runs under unsnarl.
#[inline(always)]
pub fn is_running() -> bool {
    send(Request::IsRunning, 0, 0) != 0
}

/// What this thread has done is ordered before what any thread does after a later [`happens_after`] with
/// this tag. A tag's releases add up until [`forget_tag`].
#[inline(always)]
pub fn happens_before<T: ?Sized>(tag: *const T) {
    send(Request::HappensBefore, address(tag), 0);
}

/// The other half of [`happens_before`].
#[inline(always)]
pub fn happens_after<T: ?Sized>(tag: *const T) {
    send(Request::HappensAfter, address(tag), 0);
}

/// The tag's earlier releases order nothing from now on.
#[inline(always)]
pub fn forget_tag<T: ?Sized>(tag: *const T) {
    send(Request::ForgetTag, address(tag), 0);
}

/// A lock is new at this address. One that can move has no address yet in `new`, and needs only
/// [`lock_destroyed`].
#[inline(always)]
pub fn lock_created<T: ?Sized>(lock: *const T) {
    send(Request::LockCreated, address(lock), 0);
}

/// The next lock at this address is another one.
#[inline(always)]
pub fn lock_destroyed<T: ?Sized>(lock: *const T) {
    send(Request::LockDestroyed, address(lock), 0);
}

/// Optional, before a wait that has no time-out. It lets a deadlock be reported as it happens.
#[inline(always)]
pub fn lock_acquiring<T: ?Sized>(lock: *const T, mode: Mode) {
    send(Request::LockAcquiring, address(lock), mode as usize);
}

/// Call once the thread has the lock. A recursive lock calls it for each level.
#[inline(always)]
pub fn lock_acquired<T: ?Sized>(lock: *const T, mode: Mode, attempt: Attempt) {
    send(Request::LockAcquired, address(lock), mode as usize | attempt as usize);
}

/// Call while the thread still has the lock.
#[inline(always)]
pub fn lock_releasing<T: ?Sized>(lock: *const T) {
    send(Request::LockReleasing, address(lock), 0);
}

/// `size` bytes of a pool are handed out. They have no history, and hold no lock.
#[inline(always)]
pub fn pool_allocated<T: ?Sized>(piece: *const T, size: usize) {
    send(Request::PoolAllocated, address(piece), size);
}

/// `size` bytes are about to go back to their pool, which counts as writing them.
#[inline(always)]
pub fn pool_freeing<T: ?Sized>(piece: *const T, size: usize) {
    send(Request::PoolFreeing, address(piece), size);
}

/// A fiber, named by any address, starts after all that this thread has done.
#[inline(always)]
pub fn fiber_created<T: ?Sized>(fiber: *const T) {
    send(Request::FiberCreated, address(fiber), 0);
}

/// Call just before a switch to `fiber`, or to the thread's own stack for a null pointer.
#[inline(always)]
pub fn fiber_switching<T: ?Sized>(fiber: *const T) {
    send(Request::FiberSwitching, address(fiber), 0);
}

/// The fiber will not run again.
#[inline(always)]
pub fn fiber_destroyed<T: ?Sized>(fiber: *const T) {
    send(Request::FiberDestroyed, address(fiber), 0);
}

/// No race on these `size` bytes is reported until [`check_range`], or until they are freed.
#[inline(always)]
pub fn ignore_range<T: ?Sized>(start: *const T, size: usize) {
    send(Request::IgnoreRange, address(start), size);
}

/// Undoes [`ignore_range`].
#[inline(always)]
pub fn check_range<T: ?Sized>(start: *const T, size: usize) {
    send(Request::CheckRange, address(start), size);
}

/// Runs `work` with none of this thread's reads and writes checked.
#[inline(always)]
pub fn ignoring<R>(work: impl FnOnce() -> R) -> R {
    /// Ends the region even if `work` panics.
    struct Region;

    impl Drop for Region {
        #[inline(always)]
        fn drop(&mut self) {
            send(Request::IgnoreEnd, 0, 0);
        }
    }

    send(Request::IgnoreBegin, 0, 0);
    let _region = Region;
    work()
}

/// Names this thread for reports and for `--thread`. The first 256 bytes are copied.
#[inline(always)]
pub fn name_thread(name: &str) {
    send(Request::NameThread, address(name), name.len());
}
