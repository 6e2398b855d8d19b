//! Host threads, processes, stacks and segment bases.

use std::arch::asm;
use std::collections::VecDeque;
use std::ffi::c_void;
use std::mem::{ManuallyDrop, MaybeUninit};
use std::sync::{Arc, LazyLock, Mutex, OnceLock};

use syscalls::{Errno, Sysno};

use super::call::{self, SysResult};
use super::region::Region;
use crate::{GuestAddr, lock};

/// Enough for reading deeply nested debug information.
pub(crate) const HOST_STACK: u64 = 2 << 20;

/// Beyond this many, the stacks of ended threads go back to the kernel.
const SPARE_STACKS: usize = 256;

// Only a thread with a permit takes these locks, so `fork` finds them free.
/// Oldest first. The C library would map, fault in and discard a stack for nearly every thread.
static ENDING: Mutex<VecDeque<HostThread>> = Mutex::new(VecDeque::new());
/// Each is set once its thread has blocked [`LIBRARY_SIGNAL`].
static STARTING: Mutex<VecDeque<Arc<OnceLock<()>>>> = Mutex::new(VecDeque::new());

/// The C library starts every thread with this signal, which it keeps for itself, unblocked.
pub(crate) const LIBRARY_SIGNAL: i32 = 32;

pub(crate) struct HostThread {
    handle: libc::pthread_t,
    stack: ManuallyDrop<Region>,
}

impl HostThread {
    /// For the thread itself, which is about to end.
    pub fn recycle(self) {
        if lock(&ENDING).len() >= SPARE_STACKS {
            drop(spare_stack());
        }
        lock(&ENDING).push_back(self);
    }
}

fn spare_stack() -> Option<Region> {
    let mut ending = lock(&ENDING);
    let thread = ending.pop_front()?;
    // SAFETY: the thread is joinable, and this is its only handle.
    if unsafe { libc::pthread_tryjoin_np(thread.handle, std::ptr::null_mut()) } != 0 {
        ending.push_back(thread);
        return None;
    }
    Some(ManuallyDrop::into_inner(thread.stack))
}

/// Starts a host thread, and returns its kernel id. The thread must not end before this returns.
pub(crate) fn spawn(work: impl FnOnce(HostThread) + Send + 'static) -> Result<u32, Errno> {
    type Work = Box<dyn FnOnce() + Send>;
    extern "C" fn start(work: *mut c_void) -> *mut c_void {
        // SAFETY: `spawn` leaked this box for us alone.
        let work = unsafe { Box::from_raw(work.cast::<Work>()) };
        work();
        std::ptr::null_mut()
    }
    let stack = spare_stack().map_or_else(|| Region::stack(HOST_STACK), Ok).map_err(|_| Errno::EAGAIN)?;
    let (stack_start, has_blocked) = (stack.start(), Arc::new(OnceLock::new()));
    let blocked = has_blocked.clone();
    let work: Work = Box::new(move || {
        let signal = 1u64 << (LIBRARY_SIGNAL - 1);
        let _ = call::call(Sysno::rt_sigprocmask, [libc::SIG_BLOCK as u64, &raw const signal as u64, 0, 8]);
        blocked.get_or_init(|| ());
        // SAFETY: always safe to ask.
        work(HostThread { handle: unsafe { libc::pthread_self() }, stack: ManuallyDrop::new(stack) });
    });
    let work = Box::into_raw(Box::new(work));
    let (mut attributes, mut handle, mut clock) = (MaybeUninit::uninit(), 0, 0);
    // SAFETY: the attributes are initialised first, the stack is not freed until the thread has been
    // joined, and the handle names a thread that is still alive.
    unsafe {
        libc::pthread_attr_init(attributes.as_mut_ptr());
        libc::pthread_attr_setstack(attributes.as_mut_ptr(), stack_start as _, HOST_STACK as usize);
        let error = libc::pthread_create(&mut handle, attributes.as_ptr(), start, work.cast());
        if error != 0 {
            drop(Box::from_raw(work));
            return Err(Errno::new(error));
        }
        libc::pthread_getcpuclockid(handle, &mut clock);
    }
    let mut starting = lock(&STARTING);
    while starting.front().is_some_and(|blocked| blocked.get().is_some()) {
        starting.pop_front();
    }
    starting.push_back(has_blocked);
    // A thread's clock id encodes its kernel id.
    Ok(!(clock >> 3) as u32)
}

/// Comes before any call that could aim [`LIBRARY_SIGNAL`] at one thread. To wait in [`spawn`] instead would
/// cost every thread two context switches.
pub(crate) fn await_new_threads() {
    for blocked in lock(&STARTING).drain(..) {
        blocked.wait();
    }
}

/// For the child of a `fork`, where they do not exist.
pub(crate) fn forget_other_threads() {
    lock(&STARTING).clear();
    lock(&ENDING).clear();
}

/// Forks through the C library, which keeps its allocator usable in the child.
pub(crate) fn fork() -> SysResult {
    // SAFETY: the caller has stopped every other thread outside the engine's locks.
    match unsafe { libc::fork() } {
        -1 => Err(Errno::last()),
        child => Ok(child as u64),
    }
}

/// Runs `work` in a child that shares this memory and this thread's TLS. `flags` must include
/// `CLONE_VFORK`, so that this thread sleeps until the child has called `exec` or exited.
pub(crate) fn vfork(flags: u64, ids: [GuestAddr; 2], mut work: &mut dyn FnMut()) -> SysResult {
    extern "C" fn start(work: *mut c_void) -> i32 {
        // SAFETY: the parent, which owns the closure, is suspended.
        unsafe { (*work.cast::<&mut dyn FnMut()>())() };
        0
    }
    assert!(flags & libc::CLONE_VFORK as u64 != 0);
    let stack = Region::stack(HOST_STACK).map_err(|_| Errno::ENOMEM)?;
    let work = (&raw mut work).cast();
    // SAFETY: the stack and the closure outlive the child's use of them, as the parent is suspended.
    match unsafe { libc::clone(start, stack.end() as _, flags as i32, work, ids[0].0, 0u64, ids[1].0) } {
        -1 => Err(Errno::last()),
        child => Ok(child as u64),
    }
}

pub(crate) fn die_with_parent(wanted: bool) {
    let signal = if wanted { libc::SIGKILL } else { 0 };
    let _ = call::call(Sysno::prctl, [libc::PR_SET_PDEATHSIG as u64, signal as u64]);
}

/// Moves this thread to `stack` for good. `work` learns where the old stack is free, and must not return.
pub(crate) fn leave_stack(stack: Region, work: Box<dyn FnOnce(GuestAddr)>) -> ! {
    type Last = Box<dyn FnOnce(GuestAddr)>;
    extern "C" fn start(work: *mut Last, free: u64) {
        // SAFETY: `leave_stack` leaked this box for us alone.
        let work = unsafe { Box::from_raw(work) };
        work(GuestAddr(free));
    }
    let top = stack.end();
    std::mem::forget(stack);
    // SAFETY: the new stack is never freed, and nothing returns to the old one.
    unsafe {
        asm!("lea rsi, [rsp - 128]", "mov rsp, rax", "call {start}", "ud2", start = sym start, in("rax") top,
            in("rdi") Box::into_raw(Box::new(work)), options(noreturn));
    }
}

pub(crate) fn auxiliary_value(key: u64) -> u64 {
    // SAFETY: reads a table that never changes.
    unsafe { libc::getauxval(key) }
}

pub(crate) static HAS_FSGSBASE: LazyLock<bool> = LazyLock::new(|| auxiliary_value(libc::AT_HWCAP2) & 2 != 0);

pub(crate) fn set_gs_base(base: u64) {
    const ARCH_SET_GS: u64 = 0x1001;
    if *HAS_FSGSBASE && base >> 47 == 0 {
        // SAFETY: the engine never uses `gs`, and the base is canonical.
        unsafe { asm!("wrgsbase {}", in(reg) base, options(nostack, preserves_flags)) };
    } else {
        let _ = call::call(Sysno::arch_prctl, [ARCH_SET_GS, base]);
    }
}
