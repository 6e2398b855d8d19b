//! The race that each program plants when it is given an argument: a plain store against a plain load.

use std::cell::UnsafeCell;
use std::hint::black_box;
use std::thread::sleep;
use std::time::Duration;

struct Shared(UnsafeCell<u64>);

// SAFETY: none. This is the planted defect.
unsafe impl Sync for Shared {}

static SHARED: Shared = Shared(UnsafeCell::new(0));

pub fn is_racy() -> bool {
    std::env::args().len() > 1
}

/// The pauses keep both tasks running at once, so that the library's queues cannot order them.
fn overlap<R>(work: impl FnOnce() -> R) -> R {
    sleep(Duration::from_millis(100));
    let result = work();
    sleep(Duration::from_millis(100));
    result
}

#[inline(never)]
pub fn planted_store() {
    overlap(|| unsafe { *SHARED.0.get() = black_box(7) });
}

#[inline(never)]
pub fn planted_load() {
    black_box(overlap(|| unsafe { *SHARED.0.get() }));
}
