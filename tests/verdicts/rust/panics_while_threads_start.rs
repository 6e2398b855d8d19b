// expect: clean
// The standard library loads its count of panics in places where the optimiser has lost the load's position.
use std::thread;

fn main() {
    std::panic::set_hook(Box::new(|_| {}));
    let spawn = |index| thread::spawn(move || assert!(index % 2 == 0));
    let threads: Vec<_> = (0..16).map(spawn).collect();
    assert_eq!(threads.into_iter().filter_map(|thread| thread.join().ok()).count(), 8);
}
