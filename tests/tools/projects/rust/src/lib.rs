use std::sync::Mutex;
use std::thread;

fn in_two_threads(work: impl Fn() + Sync) {
    thread::scope(|scope| {
        scope.spawn(&work);
        work();
    });
}

/// ```
/// sample::racy();
/// ```
pub fn racy() {
    static mut COUNTER: u32 = 0;
    in_two_threads(|| unsafe { COUNTER += 1 });
}

/// ```
/// assert_eq!(sample::clean(), 2);
/// ```
pub fn clean() -> u32 {
    let counter = Mutex::new(0);
    in_two_threads(|| *counter.lock().unwrap() += 1);
    counter.into_inner().unwrap()
}

#[cfg(test)]
mod tests {
    #[test]
    fn racy() {
        super::racy();
    }

    #[test]
    fn clean() {
        assert_eq!(super::clean(), 2);
    }
}
