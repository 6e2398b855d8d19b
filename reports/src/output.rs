//! One output, with the text that could not be written yet.
//!
//! Invariant: text is written in order, and is dropped only with an error that says so.

use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::destination::{Destination, Failure};
use crate::escape::{path_text, printable};
use crate::{Sink, files};

/// Takes a long text piece by piece, so that it is never in memory whole. Each piece costs a system call.
pub(crate) type Put<'a> = &'a mut dyn FnMut(&str);

pub(crate) fn gathered(produce: impl FnOnce(Put)) -> String {
    let mut whole = String::new();
    produce(&mut |piece| whole.push_str(piece));
    whole
}

/// Nothing is written after a piece that failed, so a text never has a hole.
pub(crate) fn until_failure(
    mut write: impl FnMut(&str) -> io::Result<()>,
    produce: impl FnOnce(Put),
) -> io::Result<()> {
    let mut written = Ok(());
    produce(&mut |piece| {
        if written.is_ok() && !piece.is_empty() {
            written = write(piece);
        }
    });
    written
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Output {
    /// As the user gave it, for messages.
    name: String,
    pub destination: Destination,
    #[serde(skip)]
    queue: String,
}

impl Output {
    pub fn standard_error() -> Self {
        Self {
            name: "standard error".to_owned(),
            destination: Destination::StandardError,
            queue: String::new(),
        }
    }

    /// A folder, or a path that ends in `/`, gets a new file named after the program.
    pub fn prepare(path: &Path, program: Option<&Path>, extension: &str) -> Result<Self, String> {
        let name = printable(&path_text(path));
        let destination = if names_folder(path) {
            new_name_in(path, program, extension).and_then(|path| Destination::prepare(&path))
        } else {
            Destination::prepare(path)
        };
        let destination = destination.map_err(|error| complaint(&name, &error))?;
        Ok(Self { name, destination, queue: String::new() })
    }

    /// Writes the text, or keeps it for later if the destination is out of reach.
    pub fn write(&mut self, text: &str, sink: Option<&Sink>) -> Result<(), String> {
        self.queue.push_str(text);
        if self.destination.waits_for_the_end() {
            return Ok(());
        }
        match self.write_queue(sink) {
            Err(Failure::Broken(error)) => Err(complaint(&self.name, &error)),
            Ok(()) | Err(Failure::Unreachable) => Ok(()),
        }
    }

    /// Writes the last text, with all that was kept.
    pub fn close(&mut self, text: &str, sink: Option<&Sink>) -> Result<(), String> {
        self.queue.push_str(text);
        if self.queue.is_empty() { Ok(()) } else { self.close_with(sink, |_| {}) }
    }

    /// Writes all that was kept, and then the last text as `produce` makes it.
    pub fn close_with(&mut self, sink: Option<&Sink>, produce: impl FnOnce(Put)) -> Result<(), String> {
        let kept = self.take_queue();
        let written = self.destination.open(sink).and_then(|opened| {
            until_failure(
                |text| opened.write(text),
                |put| {
                    put(&kept);
                    produce(put);
                },
            )
        });
        written.map_err(|error| complaint(&self.name, &error))
    }

    pub fn take_queue(&mut self) -> String {
        std::mem::take(&mut self.queue)
    }

    fn write_queue(&mut self, sink: Option<&Sink>) -> Result<(), Failure> {
        if self.queue.is_empty() {
            return Ok(());
        }
        let written = self.destination.write(&self.queue, sink);
        if !matches!(written, Err(Failure::Unreachable)) {
            self.queue.clear();
        }
        written
    }
}

/// Runs in different containers may share a folder and a pid, so the name has a random part.
fn new_name_in(folder: &Path, program: Option<&Path>, extension: &str) -> io::Result<PathBuf> {
    if folder.components().as_path().symlink_metadata().is_err() {
        std::fs::create_dir_all(folder)?;
    }
    let program = program.and_then(Path::file_name).map_or("unsnarl".into(), |name| name.to_string_lossy());
    let stem: String =
        program.chars().filter(|&c| c.is_ascii_alphanumeric() || c == '_' || c == '-').take(64).collect();
    Ok(folder.join(format!("{}-{stem}-{:016x}.{extension}", std::process::id(), files::random()?)))
}

fn complaint(name: &str, error: &io::Error) -> String {
    format!("cannot write {name}: {}", files::reason(error))
}

/// Whether an output's path is that of a folder, in which each run makes a file of its own.
pub fn names_folder(path: &Path) -> bool {
    path.as_os_str().as_encoded_bytes().ends_with(b"/") || path.is_dir()
}
