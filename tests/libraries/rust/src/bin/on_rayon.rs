//! Parallel iterators, sorting, recursive joins, scopes, a bridge, broadcasts and a second pool.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::*};
use std::sync::{Mutex, mpsc};

use library_guests::{is_racy, planted_load, planted_store};
use rayon::prelude::*;

fn fibonacci(n: u32) -> u64 {
    if n < 2 {
        return n.into();
    }
    let (a, b) = rayon::join(|| fibonacci(n - 1), || fibonacci(n - 2));
    a + b
}

fn main() {
    rayon::ThreadPoolBuilder::new().num_threads(4).build_global().unwrap();
    let mut numbers: Vec<u64> = (0..20_000u64).into_par_iter().map(|n| n * 7919 % 10_007).collect();
    for _ in 0..5 {
        numbers.par_chunks_mut(100).for_each(|chunk| chunk.iter_mut().for_each(|n| *n = *n * 31 % 10_007));
    }
    numbers.clone().par_sort_unstable();
    numbers.par_sort();
    assert!(numbers.is_sorted());
    assert_eq!(fibonacci(18), 2584);

    let words: Vec<String> =
        numbers.par_iter().filter(|n| *n % 3 == 0).map(|n| (n % 97).to_string()).collect();
    let counts = (words.par_iter())
        .fold(HashMap::new, |mut counts, word| {
            *counts.entry(word.clone()).or_insert(0) += 1;
            counts
        })
        .reduce(HashMap::new, |mut all, part| {
            part.into_iter().for_each(|(word, count)| *all.entry(word).or_insert(0) += count);
            all
        });
    assert_eq!(counts.values().sum::<usize>(), words.len());
    assert!(numbers.par_iter().find_any(|&&n| n > 9000).is_some());
    assert!(numbers.par_iter().position_first(|&n| n > 5000).is_some());
    assert!(numbers.par_iter().try_for_each(|&n| if n < 9990 { Ok(()) } else { Err(n) }).is_err());
    assert_eq!((0..1000u64).par_bridge().sum::<u64>(), 499_500);

    let (log, done, seen) = (Mutex::new(Vec::new()), AtomicUsize::new(0), AtomicBool::new(false));
    rayon::scope(|scope| {
        for task in 0..300 {
            let (log, done, seen) = (&log, &done, &seen);
            scope.spawn(move |scope| {
                seen.store(true, Relaxed);
                log.lock().unwrap().push(task);
                scope.spawn(move |_| _ = done.fetch_add(1, Relaxed));
            });
        }
    });
    assert_eq!((log.into_inner().unwrap().len(), done.into_inner()), (300, 300));

    let pool = rayon::ThreadPoolBuilder::new().num_threads(3).build().unwrap();
    let (sender, receiver) = mpsc::channel();
    for task in 0..200 {
        let sender = sender.clone();
        pool.spawn_fifo(move || sender.send(vec![task; 10]).unwrap());
    }
    drop(sender);
    assert_eq!(receiver.iter().flatten().count(), 2000);
    assert_eq!(pool.broadcast(|context| context.index()), [0, 1, 2]);
    drop(pool);

    if is_racy() {
        rayon::join(planted_store, planted_load);
    }
}
