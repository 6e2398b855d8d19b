//! A bank and a job queue on each kind of lock, with time-outs, upgrades and fair unlocking.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::thread;
use std::time::Duration;

use library_guests::{is_racy, planted_load, planted_store};
use parking_lot::{
    Condvar, FairMutex, Mutex, MutexGuard, Once, ReentrantMutex, RwLock, RwLockUpgradableReadGuard,
};

const ROUNDS: usize = 400;

fn main() {
    let accounts: Vec<_> = (0..8).map(|_| Mutex::new(100i64)).collect();
    let (jobs, ready) = (Mutex::new(VecDeque::new()), Condvar::new());
    let (names, fair) = (RwLock::new(BTreeMap::new()), FairMutex::new(Vec::new()));
    let (nested, once) = (ReentrantMutex::new(RefCell::new(0)), Once::new());
    let work = |worker: usize| {
        once.call_once(|| thread::sleep(Duration::from_millis(5)));
        for round in 0..ROUNDS {
            let from = (worker + round) % 7;
            let (mut low, mut high) = (accounts[from].lock(), accounts[from + 1].lock());
            if round % 16 == 0 {
                thread::sleep(Duration::from_micros(200));
            }
            (*low, *high) = (*low - 1, *high + 1);
            MutexGuard::unlock_fair(high);
            drop(low);

            if worker % 2 == 0 {
                jobs.lock().push_back(format!("job {round}"));
                _ = if round % 2 == 0 { ready.notify_all() } else { ready.notify_one().into() };
            } else {
                let mut jobs = jobs.lock();
                while jobs.is_empty() {
                    ready.wait_for(&mut jobs, Duration::from_millis(1));
                }
                assert!(jobs.pop_front().unwrap().starts_with("job"));
            }

            let known = names.upgradable_read();
            if known.contains_key(&round) {
                drop(known);
            } else {
                RwLockUpgradableReadGuard::upgrade(known).insert(round, round.to_string());
            }
            if let Some(known) = names.try_read_for(Duration::from_micros(100)) {
                assert_eq!(known[&round], round.to_string());
            }
            fair.lock().push(worker);
            let outer = nested.lock();
            *nested.lock().borrow_mut() += 1;
            thread::yield_now();
            drop(outer);
        }
    };
    thread::scope(|scope| (0..6).for_each(|worker| _ = scope.spawn(move || work(worker))));
    assert_eq!(accounts.iter().map(|account| *account.lock()).sum::<i64>(), 800);
    assert_eq!(*nested.lock().borrow(), 6 * ROUNDS);

    if is_racy() {
        thread::scope(|scope| {
            scope.spawn(|| accounts.first().map(Mutex::lock).map(|_held| planted_store()));
            scope.spawn(|| accounts.last().map(Mutex::lock).map(|_held| planted_load()));
        });
    }
}
