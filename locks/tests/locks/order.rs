//! Each reason for which a cycle is harmless, beside its twin that can deadlock.

use unsnarl_locks::{Attempt, Cycle, Edge, LockId, ThreadId};

use crate::{Process, read, write};

#[test]
fn a_cycle_names_each_thread_and_both_acquisitions_once() {
    let mut process = Process::default();
    for thread in 0..9 {
        process.nest(thread, &[write(u64::from(thread) % 3), write(u64::from(thread + 1) % 3)]);
    }
    let edge = |thread, from, to| Edge { thread: ThreadId(thread), held: write(from), acquired: write(to) };
    assert_eq!(process.cycles, [Cycle { edges: vec![edge(2, 2, 0), edge(0, 0, 1), edge(1, 1, 2)] }]);
}

#[test]
fn a_cycle_needs_a_thread_for_each_edge() {
    let mut process = Process::default();
    process.nest(1, &[write(1), write(2)]);
    process.nest(1, &[write(2), write(3)]);
    process.nest(2, &[write(3), write(1)]);
    assert_eq!(process.cycles, []);
    process.nest(3, &[write(2), write(3)]);
    assert_eq!(process.cycle_lengths(), [3]);
}

#[test]
fn a_gate_must_be_exclusive_on_one_side() {
    let mut process = Process::default();
    process.nest(1, &[read(0), write(1), write(2)]);
    process.nest(2, &[write(0), write(2), write(1)]);
    assert_eq!(process.cycles, []);
    process.nest(2, &[read(0), write(2), write(1)]);
    assert_eq!(process.cycle_lengths(), [2]);
}

#[test]
fn gated_occurrences_do_not_crowd_out_an_ungated_one() {
    let mut process = Process::default();
    for thread in 1..100 {
        process.nest(thread, &[write(0), write(100 + u64::from(thread)), write(1), write(2)]);
        if thread == 50 {
            process.nest(thread, &[write(1), write(2)]);
        }
    }
    process.nest(100, &[write(0), write(2), write(1)]);
    assert_eq!(process.cycles[0].edges[1].thread, ThreadId(50));
}

#[test]
fn a_reader_does_not_block_a_reader() {
    let mut process = Process::default();
    process.nest(1, &[write(1), read(2)]);
    process.nest(2, &[read(2), write(1)]);
    assert_eq!(process.cycles, []);
    process.nest(1, &[write(1), write(2)]);
    assert_eq!(process.cycle_lengths(), [2]);
}

#[test]
fn a_try_lock_never_waits_but_does_hold() {
    let mut process = Process::default();
    process.nest(1, &[write(1), write(2)]);
    process.lock(2, write(2));
    process.attempt(2, write(1), Attempt::Try);
    assert_eq!(process.cycles, []);
    process.unlock(2, 2);
    process.lock(2, write(3));
    process.nest(3, &[write(3), write(1)]);
    assert_eq!(process.cycle_lengths(), [2]);
}

#[test]
fn a_dead_lock_closes_no_cycle() {
    let mut process = Process::default();
    process.nest(1, &[write(1), write(2)]);
    process.nest(2, &[write(2), write(3)]);
    process.order.forget(LockId(2));
    process.nest(3, &[write(3), write(1)]);
    assert_eq!(process.cycles, []);
}
