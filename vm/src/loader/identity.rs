//! Makes `comm`, `cmdline`, `environ` and `auxv` in `/proc` describe the guest, to any process.
//!
//! Invariant: the kernel's record of the break and the data segment stays the engine's, whose `malloc`
//! depends on it.
//! Gives up: without `/proc` or `CONFIG_CHECKPOINT_RESTORE`, only `comm` changes.

use std::ffi::CString;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::stack::InitialStack;

/// The kernel's `struct prctl_mm_map`. Each pair is a start and an end.
#[repr(C)]
struct MemoryMap {
    code: [u64; 2],
    data: [u64; 2],
    start_brk: u64,
    brk: u64,
    start_stack: u64,
    arguments: [u64; 2],
    environment: [u64; 2],
    auxv: *const u8,
    auxv_size: u32,
    exe_fd: i32,
}

/// Names the calling thread after the last component of `path`.
pub(super) fn set_name(path: &Path) {
    let last = path.as_os_str().as_bytes().rsplit(|&byte| byte == b'/').next();
    let name = last.and_then(|name| CString::new(name).ok()).unwrap_or_default();
    // SAFETY: `name` is a C string, of which the kernel copies the start.
    unsafe { libc::prctl(libc::PR_SET_NAME, name.as_ptr(), 0u64, 0u64, 0u64) };
}

/// # Safety
///
/// No other thread may move the break meanwhile.
pub(super) unsafe fn publish(stack: &InitialStack) {
    let Some(mut map) = memory_map(stack) else { return };
    // SAFETY: `brk(0)` only asks, and nothing allocates before its answer is handed back. `map` and the
    // vector that it points to are only read.
    unsafe {
        map.brk = libc::syscall(libc::SYS_brk, 0u64) as u64;
        libc::prctl(
            libc::PR_SET_MM,
            libc::PR_SET_MM_MAP as u64,
            &raw const map,
            size_of::<MemoryMap>(),
            0u64,
        );
    }
}

/// Everything but `brk`. The call sets every field, so those that stay have to be read first.
fn memory_map(stack: &InitialStack) -> Option<MemoryMap> {
    let stat = std::fs::read("/proc/self/stat").ok()?;
    // The second field is the name in parentheses, which may hold any byte.
    let after_name = str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok()?;
    // Numbered as in proc_pid_stat(5).
    let field = |number: usize| after_name.split_ascii_whitespace().nth(number - 3)?.parse().ok();
    Some(MemoryMap {
        code: [field(26)?, field(27)?],
        data: [field(45)?, field(46)?],
        start_brk: field(47)?,
        brk: 0,
        start_stack: stack.pointer.0,
        arguments: [stack.arguments.start.0, stack.arguments.end.0],
        environment: [stack.environment.start.0, stack.environment.end.0],
        auxv: stack.auxv.as_ptr(),
        auxv_size: stack.auxv.len() as u32,
        exe_fd: -1,
    })
}
