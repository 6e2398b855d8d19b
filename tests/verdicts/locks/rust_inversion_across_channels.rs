// expect: clean
// The threads take turns by messages, whether or not the receiver has to wait for one.
use std::sync::Mutex;
use std::sync::mpsc::{channel, sync_channel};
use std::thread;
use std::time::Duration;

static LOCKS: [Mutex<u32>; 2] = [Mutex::new(0), Mutex::new(0)];

fn nest(outer: usize) {
    let first = LOCKS[outer].lock().unwrap();
    *LOCKS[1 - outer].lock().unwrap() += *first;
}

fn main() {
    let ((ask, asked), (answer, answered)) = (channel(), sync_channel(1));
    let worker = thread::spawn(move || {
        for () in asked {
            nest(0);
            answer.send(()).unwrap();
        }
    });
    for round in 0..70 {
        nest(1);
        ask.send(()).unwrap();
        thread::sleep(Duration::from_millis(round % 2));
        answered.recv().unwrap();
    }
    drop(ask);
    worker.join().unwrap();
}
