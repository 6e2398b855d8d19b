//! The file through which the processes of one run talk.
//!
//! Invariant: it is only appended to, in whole lines, so it needs no lock that a stopped or killed process
//! could keep. Its name is public (it travels on command lines), so it is private from its creation, and
//! whoever opens it checks that it is still the same file.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Seek};
use std::os::unix::fs::{FileExt, MetadataExt, fchown};
use std::path::Path;

use rustix::fs::OFlags;
use serde::{Deserialize, Serialize};

use crate::files::{self, Identity};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Spool {
    path: OsString,
    identity: Identity,
}

/// The spool for the length of one call.
pub(crate) struct OpenSpool(File);

impl Spool {
    /// Creates a spool in the first folder that allows it.
    pub fn create(folders: &[OsString]) -> io::Result<Self> {
        let name = format!(".unsnarl-{:016x}", files::random()?);
        let in_folder = |folder: &OsString| {
            let path = Path::new(folder).join(&name);
            let file = files::open_with_mode(&path, OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL, 0o600)?;
            // The guest's umask may have taken the owner's bits too.
            rustix::fs::fchmod(&file, 0o600.into())?;
            Ok(Self { identity: Identity::of(&file.metadata()?), path: path.into() })
        };
        let none: io::Result<Self> = Err(ErrorKind::NotFound.into());
        folders.iter().fold(none, |created, folder| created.or_else(|_| in_folder(folder)))
    }

    /// Fails with `NotFound` once the spool is removed.
    pub fn open(&self) -> io::Result<OpenSpool> {
        let file = files::open(self.path.as_ref(), OFlags::RDWR | OFlags::APPEND | OFlags::NOFOLLOW)?;
        if Identity::of(&file.metadata()?) != self.identity {
            return Err(ErrorKind::NotFound.into());
        }
        Ok(OpenSpool(file))
    }

    /// The length, which takes no descriptor to learn.
    pub fn length(&self) -> io::Result<u64> {
        let found = fs::symlink_metadata(&self.path)?;
        if Identity::of(&found) == self.identity { Ok(found.len()) } else { Err(ErrorKind::NotFound.into()) }
    }

    pub fn remove(&self) {
        if self.length().is_ok() {
            let _ = fs::remove_file(&self.path);
        }
    }
}

impl OpenSpool {
    /// Returns the offset at which the lines landed.
    pub fn append(&self, lines: &str) -> io::Result<u64> {
        // The leading newline ends any line that a full disk cut short.
        let bytes = format!("\n{lines}");
        self.append_unchecked(&bytes)?;
        // The outermost process removes the spool before its last read. If the name is still there, that
        // read is yet to come.
        if self.0.metadata()?.nlink() == 0 {
            return Err(ErrorKind::NotFound.into());
        }
        Ok((&self.0).stream_position()?.saturating_sub(bytes.len() as u64))
    }

    /// Allocates nothing, and does not find out whether the text will be read.
    pub fn append_unchecked(&self, text: &str) -> io::Result<()> {
        files::append(&self.0, text.as_bytes())
    }

    /// The whole lines between two offsets.
    pub fn read(&self, from: u64, until: u64) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; until.min(self.0.metadata()?.len()).saturating_sub(from) as usize];
        self.0.read_exact_at(&mut bytes, from)?;
        bytes.truncate(bytes.iter().rposition(|&byte| byte == b'\n').map_or(0, |last| last + 1));
        Ok(bytes)
    }

    pub fn give_to(&self, uid: u32) -> io::Result<()> {
        fchown(&self.0, Some(uid), None)
    }
}
