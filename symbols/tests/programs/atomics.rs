// A function's name gives the verdict on its loads, then on its stores, as in atomics.c.
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, Ordering::*};

#[no_mangle]
pub fn ordered_none_load(a: &AtomicBool) -> bool {
    a.load(Acquire)
}

#[no_mangle]
pub fn ordered_plain_both(a: &AtomicU32, p: &mut u32) {
    *p = a.load(Relaxed);
}

#[no_mangle]
pub fn plain_ordered_store(a: &AtomicPtr<u8>, p: &*mut u8) {
    a.store(*p, Release);
}

#[no_mangle]
pub fn ordered_none_once(cell: &OnceLock<u32>) -> bool {
    cell.get().is_some()
}

#[no_mangle]
pub unsafe fn plain_plain_copy(from: *const u32, to: *mut u32) {
    to.write_volatile(*from);
}
