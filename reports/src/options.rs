//! What the user asked of the reports, and what the engine lends them.
//!
//! Invariant: nothing here touches the system.

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use crate::Filter;

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// `--json`
    pub json: Option<PathBuf>,
    /// `--log-file`: takes the text instead of standard error.
    pub log_file: Option<PathBuf>,
    pub filter: Filter,
    /// The program and its arguments.
    pub command: Vec<OsString>,
    /// Print the frames that are otherwise folded.
    pub show_runtime_frames: bool,
    /// Where to keep the file through which child processes report, instead of `/dev/shm` or `/tmp`.
    pub spool_folder: Option<PathBuf>,
}

type WriteAll = dyn Fn(&[u8]) -> io::Result<()> + Send + Sync;

/// The standard error that the outermost unsnarl started with, whatever the guest has since done to
/// descriptor 2.
#[derive(Clone)]
pub struct Sink {
    pub(crate) write_all: Arc<WriteAll>,
    pub(crate) is_terminal: bool,
}

impl Sink {
    /// `write_all` writes every byte or fails, and must not call the reporter.
    pub fn new(
        is_terminal: bool,
        write_all: impl Fn(&[u8]) -> io::Result<()> + Send + Sync + 'static,
    ) -> Self {
        Self { write_all: Arc::new(write_all), is_terminal }
    }
}
