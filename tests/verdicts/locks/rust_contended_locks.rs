// expect: clean
// Threads fight over locks that are new to them, so that many attempts fail and many succeed at once.
use std::sync::{Barrier, Mutex, RwLock};
use std::thread;

fn main() {
    let pairs: Vec<_> = (0..2000).map(|_| (Mutex::new(0u64), RwLock::new(0u64))).collect();
    let start = Barrier::new(3);
    let work = || {
        for (index, (mutex, rwlock)) in pairs.iter().enumerate() {
            if index % 20 == 0 {
                start.wait();
            }
            for _ in 0..5 {
                let seen = *rwlock.read().unwrap();
                *mutex.lock().unwrap() += seen;
                *rwlock.write().unwrap() += 1;
                if let Ok(mut sum) = mutex.try_lock() {
                    *sum += 1;
                }
            }
        }
    };
    thread::scope(|scope| drop([(); 3].map(|()| scope.spawn(work))));
    assert!(pairs.iter().all(|(_, rwlock)| *rwlock.read().unwrap() == 15));
}
