// expect: data-race
// A read through an atomic's raw pointer is not atomic.
use std::sync::atomic::{AtomicU64, Ordering};
use std::{hint, thread, time::Duration};

static COUNT: AtomicU64 = AtomicU64::new(0);

fn main() {
    let other = thread::spawn(|| {
        COUNT.fetch_add(1, Ordering::Relaxed); // HERE
    });
    thread::sleep(Duration::from_millis(20));
    hint::black_box(unsafe { COUNT.as_ptr().read() }); // HERE
    other.join().unwrap();
}
