//! Makes `/proc/self/exe` the guest's program, not the engine.

use std::ffi::CString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;

use syscalls::{Errno, Sysno};

use super::mappings::path_of;
use crate::host::call::{SysResult, gettid};
use crate::thread::Thread;
use crate::tool::SystemCall;
use crate::{GuestAddr, Tool, memory};

pub(super) fn names_own_executable(path: &[u8]) -> bool {
    let Some(process) = path.strip_prefix(b"/proc/").and_then(|rest| rest.strip_suffix(b"/exe")) else {
        return false;
    };
    let (pid, tid) = (std::process::id(), gettid());
    let names = ["self".to_owned(), "thread-self".to_owned(), pid.to_string(), format!("self/task/{tid}")];
    names.iter().any(|name| name.as_bytes() == process) || process == format!("{pid}/task/{tid}").as_bytes()
}

/// Which argument is a path that the call follows or reads as a link.
fn path_argument(name: Sysno, args: &[u64; 6]) -> Option<usize> {
    use Sysno::*;
    let unless = |flags: u64, flag: i32, position| (flags as i32 & flag == 0).then_some(position);
    match name {
        readlink | stat | access => Some(0),
        readlinkat | faccessat | openat2 => Some(1),
        open => unless(args[1], libc::O_NOFOLLOW, 0),
        openat => unless(args[2], libc::O_NOFOLLOW, 1),
        newfstatat | faccessat2 => unless(args[3], libc::AT_SYMLINK_NOFOLLOW, 1),
        statx => unless(args[2], libc::AT_SYMLINK_NOFOLLOW, 1),
        _ => None,
    }
}

impl<T: Tool> Thread<T> {
    /// A path that leads to the program's file, even if that has been renamed or removed.
    pub(super) fn way_to_executable(&self) -> PathBuf {
        let by_descriptor = self.vcpu.process.program.as_ref().map(|file| path_of(file.number()));
        by_descriptor.filter(|path| path.exists()).unwrap_or_else(|| self.vcpu.engine.executable.clone())
    }

    pub(super) fn with_own_identity(&mut self, call: &SystemCall, name: Sysno) -> SysResult {
        let mut args = call.args;
        let is_own = |&position: &usize| {
            memory::read_string(GuestAddr(args[position]), 48)
                .is_ok_and(|path| names_own_executable(path.as_bytes()))
        };
        let Some(position) = path_argument(name, &args).filter(is_own) else {
            let result = self.pass_on(call, args)?;
            if matches!(name, Sysno::open | Sysno::openat) {
                self.note_opening(GuestAddr(args[usize::from(name == Sysno::openat)]), result);
            }
            return Ok(result);
        };
        let executable = self.vcpu.engine.executable.as_os_str().as_bytes();
        if matches!(name, Sysno::readlink | Sysno::readlinkat) {
            let room = usize::try_from(args[position + 2] as i32)
                .ok()
                .filter(|&room| room > 0)
                .ok_or(Errno::EINVAL)?;
            let fitting = &executable[..executable.len().min(room)];
            memory::write(GuestAddr(args[position + 1]), fitting)?;
            return Ok(fitting.len() as u64);
        }
        let executable =
            CString::new(self.way_to_executable().into_os_string().into_vec()).map_err(|_| Errno::ENOENT)?;
        args[position] = executable.as_ptr() as u64;
        self.pass_on(call, args)
    }
}
