// expect: lock-order
// A scope's threads overlap with the code in the scope, even when they happen to have ended.
use std::sync::Mutex;
use std::thread;
use std::time::Duration;

fn nest(outer: &Mutex<u32>, inner: &Mutex<u32>) {
    let outer = outer.lock().unwrap();
    *inner.lock().unwrap() += *outer; // HERE
}

fn main() {
    let (left, right) = (Mutex::new(1), Mutex::new(2));
    thread::scope(|scope| {
        scope.spawn(|| nest(&left, &right));
        thread::sleep(Duration::from_millis(100));
        scope.spawn(|| {});
        nest(&right, &left);
    });
}
