// expect: deadlock
// A thread asks to write while its own read guard is alive.
use std::sync::RwLock;
use std::thread;

static TABLE: RwLock<u32> = RwLock::new(1);

fn main() {
    let worker = thread::spawn(|| {
        let old = TABLE.read().unwrap(); // HERE
        let mut new = TABLE.write().unwrap(); // HERE
        *new += *old;
    });
    worker.join().unwrap();
}
