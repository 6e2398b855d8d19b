//! Shapes that make a naive lock order quadratic. Searches are bounded, so the proof that they stay
//! linear is that nothing was given up, and that a cycle planted at the end is found.

use unsnarl_locks::{LockId, Losses};

use crate::{Process, write};

const MANY: u64 = 30_000;

fn hand_over_hand(process: &mut Process, thread: u32, locks: impl Iterator<Item = u64>) {
    let mut previous = None;
    for lock in locks {
        process.lock(thread, write(lock));
        if let Some(previous) = previous.replace(lock) {
            process.unlock(thread, previous);
        }
    }
    previous.into_iter().for_each(|last| process.unlock(thread, last));
}

#[track_caller]
fn assert_finds_inversion(mut process: Process, outer: u64, inner: u64) {
    assert_eq!(process.cycles, []);
    process.nest(u32::MAX, &[write(inner), write(outer)]);
    assert_eq!(process.cycle_lengths(), [2]);
    assert_eq!(process.order.losses(), Losses::default());
}

#[test]
fn a_list_built_from_its_tail_and_walked_by_several_threads() {
    let mut process = Process::default();
    (0..MANY).rev().for_each(|lock| process.nest(1, &[write(lock), write(lock + 1)]));
    (2..4).for_each(|thread| hand_over_hand(&mut process, thread, 0..MANY));
    assert_finds_inversion(process, 7, 8);
}

#[test]
fn a_list_walked_both_ways_by_one_thread() {
    let mut process = Process::default();
    hand_over_hand(&mut process, 1, 0..MANY);
    hand_over_hand(&mut process, 1, (0..MANY).rev());
    assert_finds_inversion(process, 7, 8);
}

#[test]
fn random_pairs_taken_in_address_order() {
    let mut process = Process::default();
    let mut state = 1u64;
    let mut random = || {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (state >> 33) % 2000
    };
    for round in 0..MANY as u32 {
        let (a, b) = (random(), random());
        process.nest(round % 4, &[write(a.min(b)), write(a.max(b))]);
    }
    process.nest(1, &[write(7), write(8)]);
    assert_finds_inversion(process, 7, 8);
}

#[test]
fn short_lived_locks_leave_nothing_behind() {
    let mut process = Process::default();
    for lock in 2..MANY {
        process.nest(1, &[write(0), write(lock)]);
        process.nest(1, &[write(lock), write(1)]);
        process.order.forget(LockId(lock));
    }
    assert_eq!(process.order.locks(), 2);
}

#[test]
fn one_nesting_by_ever_new_threads() {
    let mut process = Process::default();
    for thread in 0..MANY as u32 {
        process.nest(thread, &[write(1), write(2)]);
        process.threads.remove(&thread);
    }
    assert_finds_inversion(process, 1, 2);
}

#[test]
fn thousands_held_at_once_and_released_oldest_first() {
    const DEPTH: u64 = 3000;
    let mut process = Process::default();
    for lock in 0..2 * DEPTH {
        process.lock(1, write(lock));
        if let Some(oldest) = lock.checked_sub(DEPTH) {
            process.unlock(1, oldest);
        }
    }
    assert_finds_inversion(process, 0, DEPTH - 1);
}

#[test]
fn a_thousand_philosophers() {
    let mut process = Process::default();
    (0..1000).for_each(|seat| process.nest(seat as u32, &[write(seat), write((seat + 1) % 1000)]));
    assert_eq!(process.cycle_lengths(), [1000]);
}

#[test]
fn an_exponential_search_is_cut_short_and_counted() {
    // Nine edges need nine threads, and there are more ways to seat eight than the budget allows.
    let mut process = Process::default();
    for thread in 0..8 {
        for (from, to) in (0..9 * 2).flat_map(|from| [0, 1].map(|to| (from, (from / 2 + 1) % 9 * 2 + to))) {
            process.nest(thread, &[write(from), write(to)]);
        }
    }
    assert!(process.order.losses().searches > 0);
    process.nest(8, &[write(2), write(0)]);
    assert_eq!(process.cycle_lengths(), [2]);
}
