//! The checks that `execve` makes on a file before it looks at the contents.
//!
//! Invariant: only a regular file is opened, so naming a FIFO or a device has no effect on it.

use std::ffi::{CStr, CString};
use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::{mem, ptr};

use super::error::Cause;

/// How much of a file the kernel reads to choose its format.
pub(super) const HEAD_SIZE: usize = 256;

/// An open file that this process has permission to execute.
pub(super) struct Executable {
    file: File,
    path: PathBuf,
    metadata: Metadata,
    mount_flags: u64,
    head: Vec<u8>,
}

impl Executable {
    pub(super) fn open(path: &Path) -> Result<Self, Cause> {
        let metadata = fs::metadata(path).map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => Cause::Missing,
            _ => Cause::Open(error),
        })?;
        if !metadata.is_file() {
            return Err(if metadata.is_dir() { Cause::Directory } else { Cause::Special });
        }
        let c_path = CString::new(path.as_os_str().as_bytes()).map_err(|_| Cause::Missing)?;
        let mount_flags = mount_flags(&c_path);
        if mount_flags & libc::ST_NOEXEC != 0 {
            return Err(Cause::NoexecMount);
        }
        if !may_execute(&c_path) {
            return Err(Cause::NotExecutable);
        }
        if is_open_for_writing(&c_path) {
            return Err(Cause::Busy);
        }
        let file = File::open(path).map_err(Cause::Unreadable)?;
        let metadata = file.metadata().map_err(Cause::Unreadable)?;
        let mut head = Vec::with_capacity(HEAD_SIZE);
        (&file).take(HEAD_SIZE as u64).read_to_end(&mut head).map_err(Cause::Unreadable)?;
        Ok(Self { file, path: path.to_owned(), metadata, mount_flags, head })
    }

    /// The first [`HEAD_SIZE`] bytes, or all of a shorter file.
    pub(super) fn head(&self) -> &[u8] {
        &self.head
    }

    pub(super) fn size(&self) -> u64 {
        self.metadata.len()
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    pub(super) fn descriptor(&self) -> RawFd {
        self.file.as_raw_fd()
    }

    pub(super) fn read_at(&self, offset: u64, length: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.file.read_exact_at(&mut bytes, offset)?;
        Ok(bytes)
    }

    /// Asks the kernel first, which also has a name for a memfd or a deleted file.
    pub(super) fn real_path(&self) -> PathBuf {
        fs::read_link(format!("/proc/self/fd/{}", self.descriptor()))
            .or_else(|_| fs::canonicalize(&self.path))
            .unwrap_or_else(|_| self.path.clone())
    }

    pub(super) fn is_privileged(&self) -> bool {
        // SAFETY: these calls only return values; a null buffer asks for the attribute's size.
        let (user, group, no_new_privileges, has_capabilities) = unsafe {
            (
                libc::geteuid(),
                libc::getegid(),
                libc::prctl(libc::PR_GET_NO_NEW_PRIVS, 0u64, 0u64, 0u64, 0u64) == 1,
                libc::fgetxattr(self.descriptor(), c"security.capability".as_ptr(), ptr::null_mut(), 0) > 0,
            )
        };
        if no_new_privileges || self.mount_flags & libc::ST_NOSUID != 0 {
            return false;
        }
        let has_mode = |bits| self.metadata.mode() & bits == bits;
        (has_mode(libc::S_ISUID) && self.metadata.uid() != user)
            || (has_mode(libc::S_ISGID | libc::S_IXGRP) && self.metadata.gid() != group)
            // Root has whatever a file could grant.
            || (has_capabilities && user != 0)
    }
}

fn mount_flags(path: &CStr) -> u64 {
    // SAFETY: `statvfs` is plain integers, and the call writes nothing else.
    unsafe {
        let mut status: libc::statvfs = mem::zeroed();
        if libc::statvfs(path.as_ptr(), &mut status) == 0 { status.f_flag } else { 0 }
    }
}

fn may_execute(path: &CStr) -> bool {
    // SAFETY: `path` is a C string, which is only read.
    unsafe {
        libc::faccessat(libc::AT_FDCWD, path.as_ptr(), libc::X_OK, libc::AT_EACCESS) == 0
            // Older seccomp profiles answer `faccessat2` with EPERM.
            || (io::Error::last_os_error().raw_os_error() == Some(libc::EPERM)
                && libc::access(path.as_ptr(), libc::X_OK) == 0)
    }
}

/// Always false before Linux 6.14, which rejects the flag.
fn is_open_for_writing(path: &CStr) -> bool {
    const AT_EXECVE_CHECK: i64 = 0x10000;
    let words = [path.as_ptr(), ptr::null()];
    let (args, environment) = (words.as_ptr(), words[1..].as_ptr());
    // SAFETY: both lists end in a null pointer, and with this flag nothing is executed.
    let result = unsafe {
        libc::syscall(libc::SYS_execveat, libc::AT_FDCWD, path.as_ptr(), args, environment, AT_EXECVE_CHECK)
    };
    result != 0 && io::Error::last_os_error().raw_os_error() == Some(libc::ETXTBSY)
}
