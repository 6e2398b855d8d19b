// expect: clean
// Both orders, but under a gate, by try_lock, for reading only, or on new locks in old memory.
use std::hint::black_box;
use std::sync::{Condvar, Mutex, RwLock};
use std::thread;

static GATE: Mutex<()> = Mutex::new(());
static GATED: [Mutex<u32>; 2] = [Mutex::new(0), Mutex::new(0)];
static TRIED: [Mutex<u32>; 2] = [Mutex::new(0), Mutex::new(0)];
static READ: [RwLock<u32>; 2] = [RwLock::new(0), RwLock::new(0)];
static BUSY: RwLock<u32> = RwLock::new(0);
static DONE: (Mutex<u32>, Condvar) = (Mutex::new(0), Condvar::new());

fn work(first: usize) {
    let second = 1 - first;
    for _ in 0..200 {
        {
            let _gate = GATE.lock().unwrap();
            let outer = GATED[first].lock().unwrap();
            thread::yield_now();
            *GATED[second].lock().unwrap() += *outer;
        }
        {
            let outer = TRIED[first].lock().unwrap();
            if let Ok(mut inner) = TRIED[second].try_lock() {
                *inner += *outer;
            }
        }
        {
            let outer = READ[first].read().unwrap();
            black_box(*outer + *READ[second].read().unwrap());
        }
        {
            let mut busy = BUSY.write().unwrap();
            thread::yield_now();
            *busy += 1;
        }
        let busy = BUSY.read().unwrap();
        thread::yield_now();
        black_box(*busy);
        let fresh = black_box(Box::new([Mutex::new(0u32), Mutex::new(0)]));
        let _outer = fresh[first].lock().unwrap();
        std::mem::forget(fresh[second].lock().unwrap());
    }
    *DONE.0.lock().unwrap() += 1;
    DONE.1.notify_all();
}

fn main() {
    // Taken while there is one thread, and let go when there are more.
    let start = GATE.lock().unwrap();
    let workers = [0, 1, 0, 1].map(|first| thread::spawn(move || work(first)));
    drop(start);
    drop(DONE.1.wait_while(DONE.0.lock().unwrap(), |done| *done < 4).unwrap());
    workers.into_iter().for_each(|worker| worker.join().unwrap());
}
