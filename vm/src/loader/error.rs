//! Why a program cannot be started.
//!
//! Invariant: a message is one line, whatever bytes the paths in it hold.

use std::path::{Path, PathBuf};
use std::{fmt, io};

#[derive(Debug)]
pub struct LoadError {
    program: PathBuf,
    /// The script's interpreter or the dynamic loader, if the fault lies there.
    interpreter: Option<PathBuf>,
    cause: Cause,
}

/// Each message completes a sentence whose subject is the file.
#[derive(Debug, thiserror::Error)]
pub(super) enum Cause {
    #[error("was not found in PATH")]
    NotInPath,
    #[error("was not found")]
    Missing,
    #[error("cannot be opened: {0}")]
    Open(io::Error),
    #[error("is a directory")]
    Directory,
    #[error("is not a regular file")]
    Special,
    #[error("is not executable: permission denied")]
    NotExecutable,
    #[error("is on a file system mounted noexec")]
    NoexecMount,
    #[error("is open for writing")]
    Busy,
    #[error("is executable, but cannot be read: {0}")]
    Unreadable(io::Error),
    #[error("is not in an executable format: it is text with no #! line")]
    PlainText,
    #[error("is not in an executable format")]
    UnknownFormat,
    #[error("is in a format that only a binfmt_misc handler runs")]
    Binfmt,
    #[error("has a #! line that {0}")]
    BadShebang(&'static str),
    #[error("has too many levels of #! interpreters")]
    TooManyScripts,
    #[error("is truncated: it ends inside its ELF headers")]
    TruncatedHeaders,
    #[error("is truncated: it has {size} bytes and needs {needed}")]
    TruncatedSegment { size: u64, needed: u64 },
    #[error("is a 32-bit program; only 64-bit x86-64 programs are supported")]
    ThirtyTwoBit,
    #[error("is built for another machine ({0}), not x86-64")]
    Foreign(String),
    #[error("is {0}, not a program")]
    NotAProgram(&'static str),
    #[error("is a shared library, not a program")]
    SharedLibrary,
    #[error("is a malformed ELF file: {0}")]
    Malformed(&'static str),
    #[error("{cause}")]
    BadDynamicLoader { cause: Box<Cause>, errno: i32 },
    #[error("cannot be mapped into memory: {0}")]
    Map(io::Error),
}

impl LoadError {
    pub(super) fn new(program: &Path, cause: Cause) -> Self {
        Self { program: program.to_owned(), interpreter: None, cause }
    }

    pub(super) fn through(self, interpreter: Option<&PathBuf>) -> Self {
        Self { interpreter: interpreter.cloned(), ..self }
    }

    /// The cause, if it lies in the program's own file.
    pub(super) fn own_cause(&self) -> Option<&Cause> {
        self.interpreter.is_none().then_some(&self.cause)
    }

    /// What `execve` fails with, if it fails: see [`Self::may_run_natively`].
    pub fn errno(&self) -> i32 {
        use Cause::*;
        match &self.cause {
            NotInPath | Missing => libc::ENOENT,
            Open(error) | Unreadable(error) | Map(error) => error.raw_os_error().unwrap_or(libc::EINVAL),
            Directory | Special | NotExecutable | NoexecMount => libc::EACCES,
            Busy => libc::ETXTBSY,
            TooManyScripts => libc::ELOOP,
            BadDynamicLoader { errno, .. } => *errno,
            PlainText | UnknownFormat | Binfmt | BadShebang(_) | ThirtyTwoBit | Foreign(_) => libc::ENOEXEC,
            TruncatedHeaders | TruncatedSegment { .. } | Malformed(_) => libc::ENOEXEC,
            NotAProgram(_) | SharedLibrary => libc::ENOEXEC,
        }
    }

    /// The status that a shell exits with.
    pub fn exit_status(&self) -> i32 {
        if self.errno() == libc::ENOENT { 127 } else { 126 }
    }

    /// Whether the kernel's `execve` might accept the program, though we cannot run it. That includes
    /// damaged files that it starts and then kills.
    pub fn may_run_natively(&self) -> bool {
        use Cause::*;
        matches!(
            self.cause,
            ThirtyTwoBit | Foreign(_) | Binfmt | Unreadable(_) | TruncatedSegment { .. } | SharedLibrary
        )
    }
}

impl fmt::Display for LoadError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // `Debug` escapes control characters, which also exposes a #! line that ends in "\r".
        match &self.interpreter {
            Some(path) => {
                write!(f, "{:?} needs the interpreter {path:?}, which {}", self.program, self.cause)
            }
            None => write!(f, "{:?} {}", self.program, self.cause),
        }
    }
}

impl std::error::Error for LoadError {}
