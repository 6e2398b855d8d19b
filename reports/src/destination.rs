//! Where an output goes, in a form that means the same in every process and at every time.
//!
//! Invariant: a destination never depends on the working folder, nor on what a descriptor's number has
//! come to mean. `/dev/stdout` is the standard output that unsnarl started with.
//! Gives up: an inherited pipe is out of reach once the outermost guest has closed it.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileTypeExt, fchown};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::{Access, OFlags};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use crate::Sink;
use crate::files::{self, Identity};

const DESCRIPTORS: &str = "/proc/thread-self/fd";
/// How often, and how long apart, to look for the reader of a FIFO.
const FIFO_TRIES: u32 = 500;
const FIFO_PAUSE: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Channel {
    Text,
    Json,
    Suppressions,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Destination {
    /// The [`Sink`].
    StandardError,
    /// `own` is the file's identity if unsnarl created or emptied it.
    File {
        path: OsString,
        own: Option<Identity>,
    },
    Device {
        path: OsString,
    },
    /// Its reader takes the first close for the end, so it is opened once, when the run ends.
    Fifo {
        path: OsString,
    },
    /// A pipe or a nameless file, found among the descriptors by its identity.
    Inherited {
        descriptor: u32,
        identity: Identity,
    },
}

pub(crate) enum Opened<'a> {
    Sink(&'a Sink),
    File(File),
    Stream(File),
}

impl Opened<'_> {
    pub fn write(&self, text: &str) -> io::Result<()> {
        match self {
            Self::Sink(sink) => (sink.write_all)(text.as_bytes()),
            Self::File(file) => files::append(file, text.as_bytes()),
            Self::Stream(file) => files::stream(file, text.as_bytes()),
        }
    }
}

pub(crate) enum Failure {
    /// Nothing was written, so it is worth trying again.
    Unreachable,
    /// A part may have been written.
    Broken(io::Error),
}

impl Destination {
    /// Resolves a path that the user gave, creates or empties its file, and checks that it can be written.
    pub fn prepare(path: &Path) -> io::Result<Self> {
        if let Some(descriptor) = descriptor_named_by(path) {
            return Self::of_descriptor(descriptor);
        }
        if fs::metadata(path).is_ok_and(|found| found.file_type().is_fifo()) {
            rustix::fs::access(path, Access::WRITE_OK)?;
            return Ok(Self::Fifo { path: fs::canonicalize(path)?.into() });
        }
        let found = files::open(path, OFlags::WRONLY | OFlags::CREATE | OFlags::TRUNC)?.metadata()?;
        let path = fs::canonicalize(path)?.into();
        Ok(if found.is_file() {
            Self::File { path, own: Some(Identity::of(&found)) }
        } else {
            Self::Device { path }
        })
    }

    /// The shell has opened this file, and has emptied it if the user wanted that.
    fn of_descriptor(descriptor: u32) -> io::Result<Self> {
        let link = descriptor_path(descriptor);
        let found = fs::metadata(&link)?;
        let identity = Identity::of(&found);
        if fs::metadata(descriptor_path(2)).is_ok_and(|stderr| Identity::of(&stderr) == identity) {
            return Ok(Self::StandardError);
        }
        files::open(&link, OFlags::WRONLY)?;
        if descriptor == 1 && found.is_file() {
            // Otherwise the guest, which has its own offset, would write over what is appended.
            rustix::fs::fcntl_setfl(io::stdout(), rustix::fs::fcntl_getfl(io::stdout())? | OFlags::APPEND)?;
        }
        Ok(match fs::canonicalize(&link) {
            Ok(path) if found.is_file() => Self::File { path: path.into(), own: None },
            Ok(path) if found.file_type().is_char_device() => Self::Device { path: path.into() },
            _ => Self::Inherited { descriptor, identity },
        })
    }

    /// Whether any process may write here itself. Long writes to a pipe would mix.
    pub fn is_shared(&self) -> bool {
        matches!(self, Self::File { .. } | Self::Device { .. })
    }

    pub fn waits_for_the_end(&self) -> bool {
        matches!(self, Self::Fifo { .. })
    }

    pub fn write(&self, text: &str, sink: Option<&Sink>) -> Result<(), Failure> {
        self.open(sink).map_err(|_| Failure::Unreachable)?.write(text).map_err(Failure::Broken)
    }

    pub fn open<'a>(&self, sink: Option<&'a Sink>) -> io::Result<Opened<'a>> {
        let opened = match self {
            Self::StandardError => return sink.map(Opened::Sink).ok_or(Errno::BADF.into()),
            // A process that has changed its user may be shut out of the folder, but has the file open.
            Self::File { path, own } => open_or_create(path.as_ref()).or_else(|error| match own {
                Some(identity) if error.kind() == ErrorKind::PermissionDenied => {
                    find_inherited(0, *identity).map_err(|_| error)
                }
                _ => Err(error),
            }),
            Self::Device { path } => files::open(path.as_ref(), OFlags::WRONLY),
            Self::Fifo { path } => await_reader(path.as_ref()),
            Self::Inherited { descriptor, identity } => find_inherited(*descriptor, *identity),
        };
        opened.map(if matches!(self, Self::File { .. }) { Opened::File } else { Opened::Stream })
    }

    /// Lets a user that the guest is about to become go on writing a file that unsnarl made.
    pub fn give_to(&self, uid: u32) -> Option<File> {
        let Self::File { path, own: Some(identity) } = self else { return None };
        let file = files::open(path.as_ref(), OFlags::WRONLY | OFlags::NOFOLLOW).ok()?;
        let is_ours = file.metadata().is_ok_and(|found| Identity::of(&found) == *identity);
        (is_ours && fchown(&file, Some(uid), None).is_ok()).then_some(file)
    }
}

fn descriptor_path(descriptor: u32) -> PathBuf {
    format!("{DESCRIPTORS}/{descriptor}").into()
}

/// The descriptor behind `/dev/stdout`, `/dev/fd/63` or a link to one of them.
pub(crate) fn descriptor_named_by(path: &Path) -> Option<u32> {
    let follow = |link: &PathBuf| Some(link.parent()?.join(fs::read_link(link).ok()?));
    std::iter::successors(Some(path.to_owned()), follow).take(8).find_map(|link| {
        let folder = link.parent()?;
        let lists_descriptors = ["/dev/fd", "/proc/self/fd"].iter().any(|known| folder == Path::new(known));
        link.file_name().filter(|_| lists_descriptors)?.to_str()?.parse().ok()
    })
}

/// The guest may have removed the file, as `make clean` would.
fn open_or_create(path: &Path) -> io::Result<File> {
    let flags = OFlags::WRONLY | OFlags::APPEND | OFlags::NOFOLLOW;
    // In a sticky folder, `O_CREAT` is refused for a file that now has another owner.
    match files::open(path, flags) {
        Err(error) if error.kind() == ErrorKind::NotFound => files::open(path, flags | OFlags::CREATE),
        opened => opened,
    }
}

fn await_reader(path: &Path) -> io::Result<File> {
    for _ in 0..FIFO_TRIES {
        match files::open(path, OFlags::WRONLY) {
            Err(error) if Errno::from_io_error(&error) == Some(Errno::NXIO) => std::thread::sleep(FIFO_PAUSE),
            opened => return opened,
        }
    }
    Err(io::Error::other("nothing reads from it"))
}

fn find_inherited(descriptor: u32, identity: Identity) -> io::Result<File> {
    let is_it = |found: io::Result<fs::Metadata>| found.is_ok_and(|found| Identity::of(&found) == identity);
    let closed = || io::Error::other("the program has closed it");
    // A shell keeps its standard output under another number while it redirects a command's.
    let others = std::iter::once_with(|| fs::read_dir(DESCRIPTORS)).flatten().flatten().flatten();
    let link = std::iter::once(descriptor_path(descriptor))
        .chain(others.map(|entry| entry.path()))
        .find(|link| is_it(fs::metadata(link)))
        .ok_or_else(closed)?;
    let file = files::open(&link, OFlags::WRONLY | OFlags::APPEND)?;
    // Another of the guest's threads may have replaced the descriptor in between.
    if is_it(file.metadata()) { Ok(file) } else { Err(closed()) }
}
