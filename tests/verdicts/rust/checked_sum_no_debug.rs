// expect: data-race
// flags: -Copt-level=0 -Cdebuginfo=0
// lines: none
// The test for overflow in an unoptimised sum does not make its load a poll.
use std::thread;
use std::time::Duration;

static mut COUNT: u64 = 0;

fn main() {
    let worker = thread::spawn(|| unsafe { COUNT += 1 });
    thread::sleep(Duration::from_millis(20));
    unsafe { COUNT += 2 };
    worker.join().unwrap();
}
