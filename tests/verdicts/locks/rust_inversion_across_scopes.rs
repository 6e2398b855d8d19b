// expect: clean
// The end of a scope separates the two orders as a join would.
use std::sync::Mutex;
use std::thread;

fn nest(outer: &Mutex<u32>, inner: &Mutex<u32>) {
    let outer = outer.lock().unwrap();
    *inner.lock().unwrap() += *outer;
}

fn main() {
    let (left, right) = (Mutex::new(1), Mutex::new(2));
    thread::scope(|scope| {
        scope.spawn(|| nest(&left, &right));
        scope.spawn(|| nest(&left, &right));
    });
    thread::scope(|scope| {
        scope.spawn(|| nest(&right, &left));
    });
    nest(&left, &right);
}
