// expect: clean
// flags: -O -Cdebuginfo=0 -Cstrip=debuginfo
// With symbols alone, the channel's untested atomic loads are known by the functions that they are in.
use std::sync::mpsc::channel;
use std::thread;

fn main() {
    let (sender, receiver) = channel();
    thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| {
                for item in 0..200 {
                    sender.send(vec![item; 4]).unwrap();
                    thread::yield_now();
                }
            });
        }
        assert_eq!(receiver.iter().take(600).flatten().count(), 2400);
    });
}
