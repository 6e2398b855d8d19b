// says: the memory is `totals.1[2]`, a local of `scoped_local::main` in thread 1
use std::cell::Cell;

struct Totals(u64, [Cell<u32>; 4]);

unsafe impl Sync for Totals {}

#[inline(never)]
fn add(totals: &Totals) {
    totals.1[2].set(totals.1[2].get() + totals.0 as u32);
}

fn main() {
    let totals = Totals(1, Default::default());
    std::thread::scope(|scope| {
        let helper = scope.spawn(|| add(&totals));
        add(&totals);
        helper.join().unwrap();
    });
}
