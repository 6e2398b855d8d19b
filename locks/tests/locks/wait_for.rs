//! Cycles among blocked threads.

use unsnarl_locks::Mode::{self, Exclusive, Shared};
use unsnarl_locks::{Blocked, Hang, ThreadId, Wait, explain_hang, wait_cycles};

fn locks(thread: u32, mode: Mode, holders: &[(u32, Mode)]) -> Blocked {
    let holders = holders.iter().map(|&(holder, mode)| (ThreadId(holder), mode)).collect();
    Blocked { thread: ThreadId(thread), wait: Wait::Lock { mode, holders } }
}

fn joins(thread: u32, other: u32) -> Blocked {
    Blocked { thread: ThreadId(thread), wait: Wait::Join(ThreadId(other)) }
}

fn ids(threads: &[u32]) -> Vec<ThreadId> {
    threads.iter().copied().map(ThreadId).collect()
}

#[test]
fn separate_cycles_are_found_without_their_bystanders() {
    let blocked =
        [joins(1, 3), locks(2, Shared, &[(3, Exclusive)]), joins(3, 2), locks(4, Exclusive, &[(4, Shared)])];
    assert_eq!(explain_hang(&blocked), Hang::Cycles(vec![ids(&[2, 3]), ids(&[4])]));
}

#[test]
fn a_writer_waits_for_every_reader_and_a_reader_for_none() {
    let readers = [(2, Shared), (3, Shared), (4, Shared)];
    assert_eq!(wait_cycles(&[locks(1, Exclusive, &readers), joins(3, 1)]), [ids(&[1, 3])]);
    assert!(wait_cycles(&[locks(1, Shared, &readers), joins(3, 1)]).is_empty());
}

#[test]
fn without_a_cycle_every_thread_is_named() {
    let blocked = [joins(1, 2), Blocked { thread: ThreadId(2), wait: Wait::Ownerless }];
    assert_eq!(explain_hang(&blocked), Hang::Stuck(ids(&[1, 2])));
}

#[test]
fn a_long_cycle_needs_no_deep_stack() {
    let blocked: Vec<_> = (0..100_000).map(|thread| joins(thread, (thread + 1) % 100_000)).collect();
    assert_eq!(wait_cycles(&blocked)[0].len(), 100_000);
}
