// expect: data-race
// One thread has ended before the other starts. The standard library's own list of threads orders nothing.
use std::thread;
use std::time::Duration;

static mut SHARED: u64 = 0;

fn main() {
    let first = thread::spawn(|| unsafe { (&raw mut SHARED).write_volatile(1) }); // HERE
    thread::sleep(Duration::from_millis(100));
    let second = thread::spawn(|| unsafe { (&raw mut SHARED).write_volatile(2) }); // HERE
    first.join().unwrap();
    second.join().unwrap();
}
