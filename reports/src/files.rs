//! Opens and appends to files from inside the guest's process.
//!
//! Invariant: the guest does not notice. A descriptor is closed on `exec`, never becomes a controlling
//! terminal and never blocks in `open`, and a write avoids raising `SIGPIPE` or `SIGXFSZ`.

use std::fs::{File, Metadata};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::SystemTime;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::rand::{GetRandomFlags, getrandom};
use serde::{Deserialize, Serialize};

/// Tells a file from whatever has since taken its name, or its inode number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Identity {
    device: u64,
    inode: u64,
    born: Option<SystemTime>,
}

impl Identity {
    pub fn of(file: &Metadata) -> Self {
        let born = file.created().ok().filter(|&time| time >= SystemTime::UNIX_EPOCH);
        Self { device: file.dev(), inode: file.ino(), born }
    }
}

pub(crate) fn open(path: &Path, flags: OFlags) -> io::Result<File> {
    open_with_mode(path, flags, 0o666)
}

pub(crate) fn open_with_mode(path: &Path, flags: OFlags, mode: u32) -> io::Result<File> {
    let flags = flags | OFlags::CLOEXEC | OFlags::NOCTTY | OFlags::NONBLOCK;
    let attempt = || rustix::io::retry_on_intr(|| rustix::fs::open(path, flags, Mode::from_raw_mode(mode)));
    let opened = match attempt() {
        Err(Errno::MFILE) => beyond_soft_limit(attempt),
        other => other,
    };
    Ok(opened?.into())
}

/// Borrows a descriptor from between the guest's soft and hard limits.
fn beyond_soft_limit<T>(open: impl Fn() -> rustix::io::Result<T>) -> rustix::io::Result<T> {
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }).map_err(|_| Errno::MFILE)?;
    let opened = open();
    let _ = setrlimit(Resource::Nofile, limit);
    opened
}

/// Appends to a regular file with one `write`, so that other processes' text cannot come in between.
pub(crate) fn append(mut file: &File, bytes: &[u8]) -> io::Result<()> {
    if let Some(limit) = getrlimit(Resource::Fsize).current
        && file.metadata()?.len() + bytes.len() as u64 > limit
    {
        return Err(Errno::FBIG.into());
    }
    file.write_all(bytes)
}

/// Writes to a pipe or a device, waiting for as long as its reader is merely slow.
pub(crate) fn stream(mut file: &File, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        let mut state = [PollFd::new(&file, PollFlags::OUT)];
        rustix::io::retry_on_intr(|| poll(&mut state, None))?;
        if state[0].revents().contains(PollFlags::ERR) {
            return Err(Errno::PIPE.into());
        }
        match file.write(bytes) {
            Ok(0) => return Err(ErrorKind::WriteZero.into()),
            Ok(written) => bytes = &bytes[written..],
            Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

/// For a name that no other process will choose.
pub(crate) fn random() -> io::Result<u64> {
    let mut bytes = [0; 8];
    getrandom(&mut bytes, GetRandomFlags::empty())?;
    Ok(u64::from_ne_bytes(bytes))
}

/// An error as the C library words it, without Rust's "(os error 2)".
pub(crate) fn reason(error: &io::Error) -> String {
    let text = error.to_string();
    text.split_once(" (os error").map_or(&*text, |(reason, _)| reason).to_owned()
}
