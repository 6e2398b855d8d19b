//! The descriptors that the engine keeps open inside the guest's table.
//!
//! Invariant: the guest cannot see, close or replace one, and no program that runs natively inherits one.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;

use syscalls::{Errno, Sysno};

use crate::host::call::{address, address_mut, call};
use crate::process::real_limit;
use crate::with_spare_descriptors;

/// High enough to be out of the way, and low enough not to make the kernel's table large.
const HIDING_PLACE: u64 = 1000;
const USUAL_LIMIT: u64 = 1024;

/// Negative once it is closed.
pub(crate) struct Hidden(AtomicI32);

impl Hidden {
    pub fn copy_of(descriptor: i32) -> Option<Arc<Self>> {
        hide(descriptor).map(Self::adopt)
    }

    /// A handle that only names the file.
    pub fn on(path: &Path) -> Option<Arc<Self>> {
        let file =
            with_spare_descriptors(|| File::options().read(true).custom_flags(libc::O_PATH).open(path));
        Self::copy_of(file.ok()?.as_raw_fd())
    }

    pub fn adopt(descriptor: i32) -> Arc<Self> {
        let hidden = Self(AtomicI32::new(descriptor));
        hidden.keep_across_exec(false);
        Arc::new(hidden)
    }

    /// The same number, in a child's copy of the table.
    pub fn for_child(&self) -> Arc<Self> {
        Arc::new(Self(AtomicI32::new(self.number())))
    }

    pub fn number(&self) -> i32 {
        self.0.load(Relaxed)
    }

    /// Frees the number for the guest.
    pub fn move_aside(&self) {
        self.replace(hide(self.number()).unwrap_or(-1));
    }

    pub fn close(&self) {
        self.replace(-1);
    }

    fn replace(&self, descriptor: i32) {
        let _ = call(Sysno::close, [self.0.swap(descriptor, Relaxed) as u64]);
    }

    pub fn keep_across_exec(&self, keep: bool) {
        let flags = if keep { 0 } else { libc::FD_CLOEXEC as u64 };
        let _ = call(Sysno::fcntl, [self.number() as u64, libc::F_SETFD as u64, flags]);
    }
}

fn hide(descriptor: i32) -> Option<i32> {
    let duplicate =
        |from: u64| call(Sysno::fcntl, [descriptor as u64, libc::F_DUPFD_CLOEXEC as u64, from]).ok();
    let [soft, hard] = real_limit(libc::RLIMIT_NOFILE);
    // Just past the usual soft limit, it does not even take one of the guest's descriptors.
    let place = if soft <= USUAL_LIMIT { soft.max(HIDING_PLACE) } else { HIDING_PLACE };
    let copy =
        with_spare_descriptors(|| (3..=place.min(hard.saturating_sub(1))).rev().take(64).find_map(duplicate));
    copy.map(|copy| copy as i32)
}

/// The standard error that the run began with, whatever the guest later does with descriptor 2.
pub struct StandardError {
    pub(crate) descriptor: Arc<Hidden>,
    is_terminal: bool,
}

impl StandardError {
    /// `None` if descriptor 2 is closed.
    pub fn capture() -> Option<Arc<Self>> {
        Some(Arc::new(Self { descriptor: Hidden::copy_of(2)?, is_terminal: io::stderr().is_terminal() }))
    }

    pub(crate) fn adopt(descriptor: i32, is_terminal: bool) -> Arc<Self> {
        Arc::new(Self { descriptor: Hidden::adopt(descriptor), is_terminal })
    }

    pub fn is_terminal(&self) -> bool {
        self.is_terminal
    }

    pub fn write_all(&self, mut bytes: &[u8]) -> io::Result<()> {
        let descriptor = self.descriptor.number() as u64;
        while !bytes.is_empty() {
            match call(Sysno::write, [descriptor, address(bytes), bytes.len() as u64]) {
                Ok(written) => bytes = &bytes[written as usize..],
                Err(Errno::EINTR) => {}
                // The guest shares the open file, and may have made it non-blocking.
                Err(Errno::EAGAIN) => {
                    let mut request = descriptor | (libc::POLLOUT as u64) << 32;
                    let _ = call(Sysno::poll, [address_mut(&mut request), 1, u64::MAX]);
                }
                Err(errno) => return Err(io::Error::from_raw_os_error(errno.into_raw())),
            }
        }
        Ok(())
    }
}
