//! State that belongs to the guest process and that the kernel must not see as it is.
//!
//! A child made by `vfork` shares our memory but not this, so it gets a copy.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};

use smallvec::SmallVec;
use syscalls::{Errno, Sysno};

use crate::hidden::{Hidden, StandardError};
use crate::host::call::{address, address_mut, call};
use crate::lock;
use crate::signal::Actions;
use crate::syscall::bpf::Filter;

/// The guest's memory limits would stop the engine, and its hard limit on descriptors would stop reports.
pub(crate) const VIRTUAL_LIMITS: [u32; 3] = [libc::RLIMIT_AS, libc::RLIMIT_DATA, libc::RLIMIT_NOFILE];

/// The soft and the hard value of each of [`VIRTUAL_LIMITS`].
pub(crate) type Limits = [[u64; 2]; 3];

pub(crate) struct Process {
    pub actions: Mutex<Actions>,
    pub limits: Mutex<Limits>,
    pub standard_error: Option<Arc<StandardError>>,
    /// The program's file, which may since have lost its name.
    pub program: Option<Arc<Hidden>>,
    /// Files that the tool has asked us to keep open, in children too.
    pub kept: Mutex<Vec<Arc<Hidden>>>,
    /// The seccomp filters of every thread.
    pub filters: Mutex<Vec<Arc<Filter>>>,
    /// It has asked for `PTRACE_TRACEME`, so a debugger expects the next program and not the engine.
    pub traced: AtomicBool,
}

impl Process {
    pub fn new(actions: Actions, limits: Limits, standard_error: Option<Arc<StandardError>>) -> Self {
        Self {
            actions: Mutex::new(actions),
            limits: Mutex::new(limits),
            standard_error,
            program: None,
            kept: Mutex::default(),
            filters: Mutex::default(),
            traced: AtomicBool::new(false),
        }
    }

    pub fn for_child(&self) -> Self {
        let (actions, limits) = (lock(&self.actions).clone(), *lock(&self.limits));
        Self {
            program: self.program.as_ref().map(|file| file.for_child()),
            kept: Mutex::new(lock(&self.kept).iter().map(|file| file.for_child()).collect()),
            filters: Mutex::new(lock(&self.filters).clone()),
            ..Self::new(actions, limits, None)
        }
    }

    /// The descriptors that the guest must not see, in order.
    pub fn hidden(&self) -> SmallVec<[Arc<Hidden>; 4]> {
        let standard_error = self.standard_error.iter().map(|stream| &stream.descriptor);
        let kept = lock(&self.kept);
        let mut all: SmallVec<_> = standard_error
            .chain(&self.program)
            .chain(&*kept)
            .filter(|file| file.number() >= 0)
            .cloned()
            .collect();
        all.sort_unstable_by_key(|file: &Arc<Hidden>| file.number());
        all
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
