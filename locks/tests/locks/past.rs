use unsnarl_locks::{Past, Posts, ThreadId};

fn past(thread: u32, segment: u32) -> Past {
    let mut past = Past::default();
    past.add(ThreadId(thread), segment);
    past
}

#[test]
fn join_keeps_the_later_segment_of_each_thread() {
    let mut joined = past(2, 5);
    [past(1, 3), past(2, 4), past(1, 7)].iter().for_each(|other| joined.join(other));
    let covered = [(1, 7), (1, 8), (2, 5), (2, 6), (3, 0)].map(|(id, at)| joined.covers(ThreadId(id), at));
    assert_eq!(covered, [true, false, true, false, false]);
}

#[test]
fn threads_that_were_heard_from_long_ago_go_first() {
    let mut joined = Past::default();
    for id in 2..2000 {
        joined.join(&past(id, 0));
        joined.add(ThreadId(1), id);
    }
    let covered = [1, 2, 1500, 1999].map(|id| joined.covers(ThreadId(id), 0));
    assert_eq!(covered, [true, false, true, true]);
}

#[test]
fn waits_take_the_initial_value_and_then_each_post_in_turn() {
    let (mut posts, first, second) = (Posts::default(), past(1, 0), past(1, 1));
    posts.post(first.clone(), 1);
    posts.post(first.clone(), 2);
    posts.post(second.clone(), 3);
    assert_eq!([(); 4].map(|()| posts.take().clone()), [Past::default(), first.clone(), first, second]);
}

#[test]
fn only_a_semaphore_that_admits_one_thread_is_a_gate() {
    let mut posts = Posts::default();
    assert!(!posts.is_gate());
    posts.give_back(0);
    assert!(posts.is_gate());
    posts.give_back(1);
    posts.give_back(0);
    assert!(!posts.is_gate());
}
