// expect: clean
// The crate explains a hand-off, and locks whose second order is only tried.
#![allow(dead_code, unused_attributes)]
#[path = "../../../annotate/src/lib.rs"]
mod annotate;

use annotate::{Attempt, Mode};
use std::thread;

static mut READY: bool = false;
static mut PAYLOAD: u64 = 0;
static LOCKS: [u8; 2] = [0; 2];

fn nest(outer: usize, attempt: Attempt) {
    annotate::lock_acquired(&LOCKS[outer], Mode::Exclusive, Attempt::Blocking);
    annotate::lock_acquired(&LOCKS[1 - outer], Mode::Exclusive, attempt);
    LOCKS.iter().for_each(|lock| annotate::lock_releasing(lock));
}

fn main() {
    assert!(annotate::is_running());
    let (ready, payload) = (|| &raw mut READY, || &raw mut PAYLOAD);
    annotate::ignore_range(ready(), 1);
    let worker = thread::spawn(move || unsafe {
        annotate::name_thread("producer");
        nest(0, Attempt::Blocking);
        payload().write_volatile(42);
        annotate::happens_before(ready());
        ready().write_volatile(true);
    });
    while !unsafe { ready().read_volatile() } {
        annotate::ignoring(|| unsafe { payload().read_volatile() });
        thread::yield_now();
    }
    annotate::happens_after(ready());
    assert_eq!(unsafe { payload().read_volatile() }, 42);
    nest(1, Attempt::Try);
    worker.join().unwrap();
}
