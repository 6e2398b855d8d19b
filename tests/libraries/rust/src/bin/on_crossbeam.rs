//! Channels of each flavour, `select!`, queues, work stealing, epochs, `AtomicCell` and the locks.

use std::sync::atomic::{AtomicUsize, Ordering::*};
use std::time::Duration;

use crossbeam::atomic::AtomicCell;
use crossbeam::channel::{bounded, select, tick, unbounded};
use crossbeam::deque::{Injector, Worker};
use crossbeam::epoch::{self, Atomic, Owned};
use crossbeam::queue::{ArrayQueue, SegQueue};
use crossbeam::sync::{ShardedLock, WaitGroup};
use crossbeam::utils::Backoff;
use library_guests::{is_racy, planted_load, planted_store};

const ITEMS: usize = 1000;

fn on_threads(count: usize, work: impl Fn(usize) + Sync) {
    let work = &work;
    crossbeam::scope(|scope| (0..count).for_each(|index| _ = scope.spawn(move |_| work(index)))).unwrap();
}

fn channels() {
    let ends = [bounded(0), bounded(4), unbounded()];
    let (timer, left) = (tick(Duration::from_millis(1)), AtomicUsize::new(3 * ITEMS));
    on_threads(5, |index| match ends.get(index) {
        Some((sender, _)) => (0..ITEMS).for_each(|item| sender.send(vec![item; 4]).unwrap()),
        None => {
            while left.load(Acquire) > 0 {
                let item = select! {
                    recv(ends[0].1) -> item => item,
                    recv(ends[1].1) -> item => item,
                    recv(ends[2].1) -> item => item,
                    recv(timer) -> _ => continue,
                };
                left.fetch_sub(item.unwrap().iter().count() / 4, Release);
            }
        }
    });
}

fn queues() {
    let (array, segments) = (ArrayQueue::new(8), SegQueue::new());
    on_threads(6, |index| {
        for item in 0..ITEMS {
            let backoff = Backoff::new();
            while !match index % 3 {
                0 => array.push(item.to_string()).is_ok(),
                1 => array.pop().map(|text| segments.push(text + "!")).is_some(),
                _ => segments.pop().is_some_and(|text| text.ends_with('!')),
            } {
                backoff.snooze();
            }
        }
    });
}

fn stealing() {
    let (injector, left) = (Injector::new(), &AtomicUsize::new(4 * 1023));
    (0..4).for_each(|_| injector.push(Box::new(9)));
    let workers = [Worker::new_lifo(), Worker::new_lifo(), Worker::new_fifo(), Worker::new_fifo()];
    let (injector, stealers) = (&injector, &workers.each_ref().map(Worker::stealer));
    let work = move |own: Worker<Box<u32>>| {
        while left.load(Acquire) > 0 {
            let shared = || injector.steal_batch_and_pop(&own).success();
            let stolen = || stealers.iter().find_map(|other| other.steal_batch_and_pop(&own).success());
            match own.pop().or_else(shared).or_else(stolen) {
                Some(depth) => {
                    (0..2).filter(|_| *depth > 0).for_each(|_| own.push(Box::new(*depth - 1)));
                    left.fetch_sub(1, Release);
                }
                None => std::thread::yield_now(),
            }
        }
    };
    crossbeam::scope(|scope| workers.map(|own| _ = scope.spawn(move |_| work(own)))).unwrap();
}

fn epochs() {
    let current = Atomic::new(vec![0; 8]);
    on_threads(4, |index| {
        for item in 0..ITEMS {
            let guard = epoch::pin();
            if index < 2 {
                let old = current.swap(Owned::new(vec![item; 8]), AcqRel, &guard);
                // SAFETY: it is unlinked, and only this thread has it.
                unsafe { guard.defer_destroy(old) };
            } else {
                // SAFETY: it is never null, and the guard keeps it alive.
                let values = unsafe { current.load(Acquire, &guard).deref() };
                assert_eq!(values[0], values[7]);
            }
        }
    });
}

fn cells_and_locks() {
    let (wide, table, group) = (AtomicCell::new([0usize; 4]), ShardedLock::new(Vec::new()), WaitGroup::new());
    on_threads(4, |index| {
        let _member = group.clone();
        for item in 0..ITEMS {
            if index == 0 {
                wide.store([item; 4]);
                table.write().unwrap().push(item);
            } else {
                let value = wide.load();
                assert_eq!(value[0], value[3]);
                assert!(table.read().unwrap().last().is_none_or(|&last| last < ITEMS));
            }
        }
    });
    group.wait();
}

fn main() {
    channels();
    queues();
    stealing();
    epochs();
    cells_and_locks();
    if is_racy() {
        on_threads(2, |index| if index == 0 { planted_store() } else { planted_load() });
    }
}
