// expect: lock-order
// A writer and a reader of a std RwLock take a mutex on either side of it.
use std::sync::{Arc, Mutex, RwLock};
use std::thread;
use std::time::Duration;

fn main() {
    let shared = Arc::new((RwLock::new(1u32), Mutex::new(2u32)));
    let other = shared.clone();
    let worker = thread::spawn(move || {
        let table = other.0.read().unwrap();
        *other.1.lock().unwrap() += *table; // HERE
    });
    thread::sleep(Duration::from_millis(100));
    {
        let count = shared.1.lock().unwrap();
        *shared.0.write().unwrap() += *count; // HERE
    }
    worker.join().unwrap();
}
