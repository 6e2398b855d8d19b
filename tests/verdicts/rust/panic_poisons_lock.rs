// expect: clean
// stderr: a thread panicked
// A panic unlocks and poisons a mutex, and its payload reaches the joiner.
use std::sync::Mutex;
use std::{panic, thread};

static VALUE: Mutex<u32> = Mutex::new(0);

fn main() {
    panic::set_hook(Box::new(|_| eprintln!("a thread panicked")));
    let worker = thread::spawn(|| {
        let mut value = VALUE.lock().unwrap();
        *value = 42;
        panic!("gave up at {value}");
    });
    while VALUE.lock().is_ok() {
        thread::yield_now();
    }
    assert_eq!(*VALUE.lock().unwrap_err().into_inner(), 42);
    assert!(worker.join().unwrap_err().is::<String>());
}
