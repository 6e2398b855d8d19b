//! What the user asked of the reports, and what the engine lends them.
//!
//! Invariant: nothing here touches a file.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;
use std::{env, io};

use crate::{Filter, Format, Rules, TextFormat, ValgrindManners};

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// `--json`
    pub json: Option<PathBuf>,
    /// `--log-file`: takes the text instead of standard error.
    pub log_file: Option<PathBuf>,
    /// `--sarif`, `--html` and `--xml`
    pub documents: Vec<(Format, PathBuf)>,
    pub generate: Generate,
    pub filter: Filter,
    pub rules: Rules,
    /// The files and folders that unsnarl was given to read, which no output may replace.
    pub inputs: Vec<PathBuf>,
    pub exit_on_first_error: bool,
    /// Set when unsnarl stands in for Valgrind.
    pub valgrind: Option<ValgrindManners>,
    /// The program and its arguments.
    pub command: Vec<OsString>,
    /// Print the frames that are otherwise folded.
    pub show_runtime_frames: bool,
    /// Where to keep the file through which child processes report, instead of `/dev/shm` or `/tmp`.
    pub spool_folder: Option<PathBuf>,
}

/// `--gen-suppressions`
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Generate {
    #[default]
    No,
    InText,
    ToFile(PathBuf),
}

impl Options {
    /// The outputs other than the text.
    pub(crate) fn files(&self) -> impl Iterator<Item = &PathBuf> {
        self.json.iter().chain(self.generate.file()).chain(self.documents.iter().map(|(_, path)| path))
    }
}

impl Generate {
    pub(crate) fn file(&self) -> Option<&PathBuf> {
        if let Self::ToFile(path) = self { Some(path) } else { None }
    }
}

impl TextFormat {
    pub(crate) fn of(options: &Options, on_terminal: bool) -> Self {
        let colour = on_terminal
            && env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
            && env::var_os("TERM").is_none_or(|term| term != "dumb");
        Self { colour, show_runtime_frames: options.show_runtime_frames }
    }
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
