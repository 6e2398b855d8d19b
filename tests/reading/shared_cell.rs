// says: data race on `shared.slots[1].hits`
// says: elsewhere this is guarded by `shared.guard`
// never: lang_start
// never: __rust_try
use std::cell::UnsafeCell;
use std::sync::{Arc, Mutex};

#[derive(Clone, Default)]
struct Slot {
    _key: u64,
    hits: u64,
}

struct Shared {
    guard: Mutex<()>,
    slots: UnsafeCell<Vec<Slot>>,
}

unsafe impl Sync for Shared {}

#[inline(never)]
fn hit(shared: &Shared, locked: bool) {
    let _guard = locked.then(|| shared.guard.lock());
    unsafe { (*(*shared.slots.get()).as_mut_ptr().add(1)).hits += 1 };
}

fn main() {
    let shared = Arc::new(Shared { guard: Mutex::new(()), slots: UnsafeCell::new(vec![Slot::default(); 4]) });
    let worker = {
        let shared = Arc::clone(&shared);
        std::thread::spawn(move || hit(&shared, true))
    };
    hit(&shared, false);
    worker.join().unwrap();
}
