//! `execve`: the process starts the engine afresh, and that loads the new program.

use std::ffi::{CString, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use syscalls::{Errno, Sysno};

use super::identity::names_own_executable;
use super::mappings::path_of;
use super::seccomp;
use crate::cpu::mailbox;
use crate::hidden::Hidden;
use crate::host::call::{RESTART, SysResult, address, call};
use crate::host::thread::die_with_parent;
use crate::launch::{Handover, internal_error};
use crate::process::{Limits, VIRTUAL_LIMITS, real_limit, set_real_limit};
use crate::signal::host as signals;
use crate::thread::Thread;
use crate::tool::{Ending, Shortfall};
use crate::{GuestAddr, Program, Tool, lock, memory, with_spare_descriptors};

/// The kernel's bounds on one argument, and on all of them.
const LONGEST_ARGUMENT: u64 = 128 << 10;
const ALL_ARGUMENTS: usize = 6 << 20;

const ENGINE: &str = "/proc/thread-self/exe";

fn read_arguments(array: GuestAddr) -> Result<Vec<OsString>, Errno> {
    let (mut arguments, mut total) = (Vec::new(), 0);
    while !array.is_null()
        && let pointer @ 1.. = memory::read_u64(array + arguments.len() as u64 * 8)?
    {
        let argument = memory::read_string(GuestAddr(pointer), LONGEST_ARGUMENT)?;
        total += argument.len() + 9;
        if argument.len() as u64 == LONGEST_ARGUMENT || total > ALL_ARGUMENTS {
            return Err(Errno::E2BIG);
        }
        arguments.push(argument);
    }
    Ok(arguments)
}

fn apply(limits: Limits) {
    for (resource, limit) in VIRTUAL_LIMITS.into_iter().zip(limits) {
        let _ = set_real_limit(resource, limit);
    }
}

/// Closed again if the `exec` fails.
struct Carried(Arc<Hidden>);

impl Drop for Carried {
    fn drop(&mut self) {
        self.0.close();
    }
}

/// A command line in the form that the kernel takes.
pub(crate) struct CommandLine {
    strings: Vec<CString>,
    pointers: Vec<u64>,
}

impl CommandLine {
    fn new(path: &Path, args: Vec<OsString>) -> Self {
        let words = [path.into()].into_iter().chain(args);
        let strings: Vec<_> =
            words.map(|word: OsString| CString::new(word.into_vec()).unwrap_or_default()).collect();
        let pointers = strings[1..].iter().map(|string| string.as_ptr() as u64).chain([0]).collect();
        Self { strings, pointers }
    }
}

impl<T: Tool> Thread<T> {
    pub(super) fn exec(&mut self, folder: i32, [name, argv, envp]: [u64; 3], flags: i32) -> SysResult {
        let name = PathBuf::from(memory::read_string(GuestAddr(name), libc::PATH_MAX as u64)?);
        let (path, carried) = self.resolve(folder, &name, flags)?;
        let name = if name.as_os_str().is_empty() { path.clone() } else { name };
        let args = read_arguments(GuestAddr(argv))?;
        let state = match with_spare_descriptors(|| Program::at(&path, args.clone())) {
            Ok(program) if !program.is_privileged() && self.can_start_engine() => {
                self.tool.handover(&mut self.state, program.binary())
            }
            Err(error) if !error.may_run_natively() => return Err(Errno::new(error.errno())),
            _ => None,
        };
        let natively = state.is_none();
        let command = match state {
            Some(state) => {
                let args = Handover::command_line(
                    self.vcpu.engine,
                    &self.vcpu.process,
                    &self.filters(),
                    carried.as_ref().map(|copy| &copy.0),
                    state,
                    [&name, &path],
                    args,
                );
                CommandLine::new(Path::new(ENGINE), args)
            }
            None => {
                self.tool.shortfall(Shortfall::RanNatively(path.clone().into()));
                CommandLine::new(&path, args)
            }
        };
        // What a `vfork` child allocates stays in its parent, which must be able to free it.
        drop((name, path));
        self.vcpu.command_line = Some(command);
        carried.iter().for_each(|copy| copy.0.keep_across_exec(!natively));
        if self.vcpu.borrowed {
            self.replace_process(envp, natively)
        } else {
            self.alone(|thread| thread.replace_process(envp, natively))
        }
    }

    /// After `chroot` there may be no `/proc` to find the engine in.
    fn can_start_engine(&self) -> bool {
        !self.vcpu.process.traced.load(Relaxed) && Path::new(ENGINE).exists()
    }

    /// A path for the next engine, and a descriptor that has to stay open for the path to work.
    fn resolve(&self, folder: i32, name: &Path, flags: i32) -> Result<(PathBuf, Option<Carried>), Errno> {
        if names_own_executable(name.as_os_str().as_bytes()) {
            return Ok((self.way_to_executable(), None));
        }
        if name.as_os_str().is_empty() && flags & libc::AT_EMPTY_PATH == 0 {
            return Err(Errno::ENOENT);
        }
        let own_descriptor =
            ["/proc/self/fd", "/dev/fd"].iter().find_map(|folder| name.strip_prefix(folder).ok());
        let (folder, name) = match own_descriptor.and_then(|number| number.to_str()?.parse().ok()) {
            Some(descriptor) => (descriptor, Path::new("")),
            None if folder == libc::AT_FDCWD || name.is_absolute() => return Ok((name.to_owned(), None)),
            None => (folder, name),
        };
        let closes_on_exec = call(Sysno::fcntl, [folder as u64, libc::F_GETFD as u64])? != 0;
        let has_no_name = path_of(folder).starts_with("/proc");
        let carried = if closes_on_exec && has_no_name { Hidden::copy_of(folder).map(Carried) } else { None };
        let base = path_of(carried.as_ref().map_or(folder, |copy| copy.0.number()));
        Ok((if name.as_os_str().is_empty() { base } else { base.join(name) }, carried))
    }

    /// Returns only if the kernel refuses.
    fn replace_process(&mut self, envp: u64, natively: bool) -> SysResult {
        signals::block_all();
        if mailbox().pending.load(Relaxed) != 0 {
            return Err(RESTART);
        }
        let real_limits = VIRTUAL_LIMITS.map(real_limit);
        if natively {
            if !self.vcpu.borrowed {
                self.tell_tool_of(Ending::Native);
            }
            apply(*lock(&self.vcpu.process.limits));
        }
        let process = &*self.vcpu.process;
        let prepare = |preparing: bool| {
            if self.vcpu.dies_with_parent {
                die_with_parent(!preparing);
            }
            lock(&process.actions).prepare_for_exec(preparing);
            process.hidden().iter().for_each(|hidden| hidden.keep_across_exec(preparing && !natively));
        };
        prepare(true);
        signals::set_host_mask(signals::guest_mask());
        if natively {
            for filter in self.filters() {
                // The kernel has accepted a stand-in for each, and the program must not run without them.
                if let Err(errno) = seccomp::install(filter.words(), 0) {
                    internal_error(format_args!("cannot pass a seccomp filter on: {errno}"));
                }
            }
        }
        let result = self.vcpu.command_line.as_ref().map_or(Err(Errno::EINVAL), |command| {
            let args = [command.strings[0].as_ptr() as u64, address(&command.pointers[..]), envp, 0, 0, 0];
            crate::host::call::interruptible(Sysno::execve.id() as u64, &args)
        });
        signals::block_all();
        prepare(false);
        apply(real_limits);
        signals::restore_mask();
        result
    }
}
