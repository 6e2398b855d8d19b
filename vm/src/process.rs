//! State that belongs to the guest process and that the kernel must not see as it is.
//!
//! A child made by `vfork` shares our memory but not this, so it gets a copy.

use std::io::{self, IsTerminal};
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use syscalls::{Errno, Sysno};

use crate::host::call::{address, address_mut, call};
use crate::lock;
use crate::signal::Actions;

/// The guest's memory limits would stop the engine, and its hard limit on descriptors would stop reports.
pub(crate) const VIRTUAL_LIMITS: [u32; 3] = [libc::RLIMIT_AS, libc::RLIMIT_DATA, libc::RLIMIT_NOFILE];

/// The soft and the hard value of each of [`VIRTUAL_LIMITS`].
pub(crate) type Limits = [[u64; 2]; 3];

pub(crate) struct Process {
    pub actions: Mutex<Actions>,
    pub limits: Mutex<Limits>,
    pub standard_error: Option<Arc<StandardError>>,
}

impl Process {
    pub fn for_child(&self) -> Self {
        let (actions, limits) = (lock(&self.actions).clone(), *lock(&self.limits));
        Self { actions: Mutex::new(actions), limits: Mutex::new(limits), standard_error: None }
    }

    /// The descriptor that the guest must not see.
    pub fn hidden_descriptor(&self) -> Option<i32> {
        self.standard_error.as_ref().map(|hidden| hidden.descriptor())
    }
}

pub(crate) fn real_limit(resource: u32) -> [u64; 2] {
    let mut limit = [libc::RLIM_INFINITY; 2];
    let _ = call(Sysno::prlimit64, [0, resource.into(), 0, address_mut(&mut limit)]);
    limit
}

pub(crate) fn set_real_limit(resource: u32, limit: [u64; 2]) -> Result<(), Errno> {
    call(Sysno::prlimit64, [0, resource.into(), address(&limit), 0]).map(drop)
}

/// Runs `work`, which opens files, even if the guest has used up its descriptors.
pub fn with_spare_descriptors<R>(work: impl FnOnce() -> R) -> R {
    let [soft, hard] = real_limit(libc::RLIMIT_NOFILE);
    let raised = soft < hard && set_real_limit(libc::RLIMIT_NOFILE, [hard, hard]).is_ok();
    let result = work();
    if raised {
        let _ = set_real_limit(libc::RLIMIT_NOFILE, [soft, hard]);
    }
    result
}

/// The standard error that the run began with, whatever the guest later does with descriptor 2.
pub struct StandardError {
    descriptor: AtomicI32,
    is_terminal: bool,
}

/// High enough to be out of the way, and low enough not to make the kernel's table large.
const HIDING_PLACE: u64 = 1000;

impl StandardError {
    /// `None` if descriptor 2 is closed.
    pub fn capture() -> Option<Arc<Self>> {
        Some(Self::adopt(hide(2)?, io::stderr().is_terminal()))
    }

    pub(crate) fn adopt(descriptor: i32, is_terminal: bool) -> Arc<Self> {
        let hidden = Self { descriptor: AtomicI32::new(descriptor), is_terminal };
        hidden.keep_across_exec(false);
        Arc::new(hidden)
    }

    pub fn is_terminal(&self) -> bool {
        self.is_terminal
    }

    pub(crate) fn descriptor(&self) -> i32 {
        self.descriptor.load(Relaxed)
    }

    pub fn write_all(&self, mut bytes: &[u8]) -> io::Result<()> {
        let descriptor = self.descriptor() as u64;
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

    /// Frees the number for the guest.
    pub(crate) fn move_aside(&self) {
        self.replace(hide(self.descriptor()).unwrap_or(-1));
    }

    pub(crate) fn close(&self) {
        self.replace(-1);
    }

    fn replace(&self, descriptor: i32) {
        let _ = call(Sysno::close, [self.descriptor.swap(descriptor, Relaxed) as u64]);
    }

    pub(crate) fn keep_across_exec(&self, keep: bool) {
        let flags = if keep { 0 } else { libc::FD_CLOEXEC as u64 };
        let _ = call(Sysno::fcntl, [self.descriptor() as u64, libc::F_SETFD as u64, flags]);
    }
}

fn hide(descriptor: i32) -> Option<i32> {
    let duplicate =
        |from: u64| call(Sysno::fcntl, [descriptor as u64, libc::F_DUPFD_CLOEXEC as u64, from]).ok();
    let highest = real_limit(libc::RLIMIT_NOFILE)[1].saturating_sub(1);
    let copy = with_spare_descriptors(|| (3..=HIDING_PLACE.min(highest)).rev().take(64).find_map(duplicate));
    copy.map(|copy| copy as i32)
}
