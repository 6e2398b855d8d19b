//! Running a command in a folder of its own.
//!
//! Invariant: every run has a time-out, and its process group is killed however it ends.

use std::fs::{self, File};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;
use std::{io, thread};

use tempfile::TempDir;

/// Only a hang should reach this, even on a crowded machine.
const DEFAULT_TIMEOUT_SECONDS: u64 = 120;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Exit(i32),
    Signal(i32),
    TimedOut,
}

#[derive(Debug)]
pub struct Output {
    pub status: Status,
    pub stdout: String,
    pub stderr: String,
}

/// A temporary folder. Commands start in its `work`, which is empty at first.
pub struct Scratch(TempDir);

impl Scratch {
    pub fn new() -> Self {
        let scratch = Self(TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap());
        fs::create_dir(scratch.path("work")).unwrap();
        scratch
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// The text of a file, with bytes that are not UTF-8 escaped; empty if there is no such file.
    pub fn read(&self, name: &str) -> String {
        let bytes = fs::read(self.path(name)).unwrap_or_default();
        bytes
            .utf8_chunks()
            .map(|chunk| format!("{}{}", chunk.valid(), chunk.invalid().escape_ascii()))
            .collect()
    }

    pub fn run(&self, command: &mut Command) -> Output {
        self.try_run(command).unwrap_or_else(|error| panic!("cannot start {command:?}: {error}"))
    }

    pub fn try_run(&self, command: &mut Command) -> io::Result<Output> {
        let work = self.path("work");
        command.current_dir(&work).env("TMPDIR", &work).env("LC_ALL", "C").env("TZ", "UTC");
        // A test asks only the servers that it starts itself.
        if command.get_envs().all(|(name, _)| name != "DEBUGINFOD_URLS") {
            command.env_remove("DEBUGINFOD_URLS");
        }
        // Files, not pipes: a daemon that keeps them open must not hold up the test.
        command.stdout(File::create(self.path("stdout"))?).stderr(File::create(self.path("stderr"))?);
        // SAFETY: `isolate` makes only system calls, which are safe between `fork` and `exec`.
        unsafe { command.pre_exec(isolate) };
        let status = finish(command.stdin(Stdio::null()).spawn()?)?;
        Ok(Output { status, stdout: self.read("stdout"), stderr: self.read("stderr") })
    }
}

/// Gives the child its own session and no core files. It no longer hears Ctrl-C, so it dies with us.
fn isolate() -> io::Result<()> {
    let no_core = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the only pointer is to a live local.
    let failed = unsafe {
        // Guests count their descriptors, so they must not inherit what leaked into the test runner.
        // Kernels before 5.11 refuse this, which matters only if something did leak.
        libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC);
        libc::setsid() < 0
            || libc::setrlimit(libc::RLIMIT_CORE, &no_core) < 0
            || libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL as libc::c_ulong) < 0
    };
    if failed { Err(io::Error::last_os_error()) } else { Ok(()) }
}

fn finish(mut child: Child) -> io::Result<Status> {
    let pid = child.id();
    let (ended, on_end) = mpsc::channel::<()>();
    let timed_out = thread::scope(|scope| {
        scope.spawn(move || {
            // SAFETY: zeroes are a valid `siginfo_t`, which outlives the call.
            unsafe { libc::waitid(libc::P_PID, pid, &mut std::mem::zeroed(), libc::WEXITED | libc::WNOWAIT) };
            _ = ended.send(());
        });
        let timed_out = on_end.recv_timeout(timeout()).is_err();
        // SAFETY: no memory is involved. `WNOWAIT` leaves the child unreaped, so the id is still its own.
        unsafe { libc::killpg(pid as libc::pid_t, libc::SIGKILL) };
        timed_out
    });
    let status = child.wait()?;
    Ok(match status.signal() {
        _ if timed_out => Status::TimedOut,
        Some(signal) => Status::Signal(signal),
        None => Status::Exit(status.code().unwrap()),
    })
}

fn timeout() -> Duration {
    let chosen = std::env::var("UNSNARL_TEST_TIMEOUT").ok();
    let seconds = chosen.map(|text| text.parse().expect("UNSNARL_TEST_TIMEOUT is a number of seconds"));
    Duration::from_secs(seconds.unwrap_or(DEFAULT_TIMEOUT_SECONDS))
}
