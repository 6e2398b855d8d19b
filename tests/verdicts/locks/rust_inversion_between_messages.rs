// expect: lock-order
// The receiver needs only the first message, although both were sent by then.
use std::sync::Mutex;
use std::sync::mpsc::channel;
use std::thread;
use std::time::Duration;

static LOCKS: [Mutex<u32>; 2] = [Mutex::new(0), Mutex::new(0)];

fn nest(outer: usize) {
    let first = LOCKS[outer].lock().unwrap();
    *LOCKS[1 - outer].lock().unwrap() += *first; // HERE
}

fn main() {
    let (sender, receiver) = channel();
    let worker = thread::spawn(move || {
        for _ in 0..2 {
            nest(0);
            sender.send(()).unwrap();
        }
    });
    thread::sleep(Duration::from_millis(100));
    receiver.recv().unwrap();
    nest(1);
    worker.join().unwrap();
}
