//! A thread's locks, now and in the past.

use proptest::prelude::*;
use unsnarl_locks::Attempt::Blocking;
use unsnarl_locks::{Held, Hold, LockId, Release};

use crate::{any_mode, read, seeded, write};

/// Takes and releases a lock at each pair of times in the range.
fn churn(held: &mut Held, times: std::ops::Range<u64>) {
    for time in times.step_by(2) {
        _ = held.acquire(write(time), Blocking, time);
        held.release(LockId(time), time + 1);
    }
}

#[test]
fn a_nesting_is_news_once_for_each_stamp_and_mode() {
    let mut held = Held::new();
    assert!(held.acquire(write(1), Blocking, 0).is_none());
    let is_news = |held: &mut Held, hold: Hold| {
        let nesting = held.acquire(hold, Blocking, 0);
        held.release(hold.lock, 0);
        nesting.is_some()
    };
    assert!(is_news(&mut held, read(2)));
    assert!(!is_news(&mut held, read(2)));
    assert!(is_news(&mut held, write(2)));
    held.stamp_changed();
    assert!(is_news(&mut held, write(2)));
    assert!(!is_news(&mut held, write(2)));
}

#[test]
fn history_outlives_the_thread_and_remembers_a_long_hold() {
    let mut held = Held::new();
    let history = held.history();
    _ = held.acquire(read(1), Blocking, 1);
    churn(&mut held, 2..20_000);
    drop(held);
    assert_eq!(history.at(2), None);
    assert_eq!(history.at(19_000), Some(vec![read(1), write(19_000)]));
    assert_eq!(history.at(u64::MAX), Some(vec![read(1)]));
}

#[test]
fn history_read_while_it_is_written_is_exact_or_absent() {
    let mut held = Held::new();
    let history = held.history();
    let now = std::sync::atomic::AtomicU64::new(0);
    std::thread::scope(|scope| {
        let writer = scope.spawn(|| {
            for start in (0..200_000).step_by(100) {
                churn(&mut held, start..start + 100);
                now.store(start, std::sync::atomic::Ordering::Release);
            }
        });
        while !writer.is_finished() {
            // Near the oldest end, where the writer overtakes the reader.
            if let Some(time) = now.load(std::sync::atomic::Ordering::Acquire).checked_sub(3000) {
                assert!(history.at(time).is_none_or(|holds| holds == [write(time)]));
            }
        }
    });
}

proptest! {
    #![proptest_config(seeded(64))]

    #[test]
    fn agrees_with_a_list(steps in prop::collection::vec((0..20u64, any_mode(), any::<bool>()), 0..700)) {
        let mut held = Held::new();
        let mut list: Vec<(Hold, u32)> = Vec::new();
        let mut past = vec![Vec::new()];
        for (time, (lock, mode, acquires)) in (1..).zip(steps) {
            let hold = Hold { mode, ..write(lock) };
            let index = list.iter().position(|(other, _)| other.lock == hold.lock);
            if acquires {
                _ = held.acquire(hold, Blocking, time);
                match index {
                    Some(index) => list[index].1 += 1,
                    None => list.push((hold, 1)),
                }
            } else {
                let expected = match index {
                    None => Release::NotHeld,
                    Some(index) if list[index].1 == 1 => Release::Released(list.remove(index).0),
                    Some(index) => {
                        list[index].1 -= 1;
                        Release::StillHeld(list[index].0)
                    }
                };
                prop_assert_eq!(held.release(hold.lock, time), expected);
            }
            let counted: Vec<_> = held.iter().map(|hold| (hold, held.count(hold.lock))).collect();
            prop_assert_eq!(&counted, &list);
            past.push(held.iter().collect());
        }
        for (time, holds) in (0..).zip(past).step_by(23) {
            prop_assert_eq!(held.history().at(time), Some(holds));
        }
    }
}
