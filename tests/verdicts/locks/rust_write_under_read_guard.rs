// expect: data-race
// A read guard does not order two threads that write behind its back.
use std::cell::UnsafeCell;
use std::sync::RwLock;
use std::thread;
use std::time::Duration;

struct Hits(UnsafeCell<u64>);
unsafe impl Sync for Hits {}

static CACHE: RwLock<Hits> = RwLock::new(Hits(UnsafeCell::new(0)));

fn look_up() {
    let hits = CACHE.read().unwrap();
    unsafe { *std::hint::black_box(hits.0.get()) += 1 }; // HERE
}

fn main() {
    let worker = thread::spawn(look_up);
    thread::sleep(Duration::from_millis(100));
    look_up();
    worker.join().unwrap();
}
