//! One output, with the text that could not be written yet.
//!
//! Invariant: text is written in order, and is dropped only with an error that says so.

use std::io;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::destination::{Destination, Failure};
use crate::escape::printable;
use crate::{Sink, files, text_from_bytes};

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

    pub fn prepare(path: &Path) -> Result<Self, String> {
        let name = printable(&text_from_bytes(path.as_os_str().as_encoded_bytes()));
        let destination = Destination::prepare(path).map_err(|error| complaint(&name, &error))?;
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
            Ok(()) | Err(Failure::Unreachable(_)) => Ok(()),
        }
    }

    /// Writes the last text, with all that was kept.
    pub fn close(&mut self, text: &str, sink: Option<&Sink>) -> Result<(), String> {
        self.queue.push_str(text);
        self.write_queue(sink)
            .map_err(|(Failure::Unreachable(error) | Failure::Broken(error))| complaint(&self.name, &error))
    }

    pub fn take_queue(&mut self) -> String {
        std::mem::take(&mut self.queue)
    }

    fn write_queue(&mut self, sink: Option<&Sink>) -> Result<(), Failure> {
        if self.queue.is_empty() {
            return Ok(());
        }
        let written = self.destination.write(&self.queue, sink);
        if !matches!(written, Err(Failure::Unreachable(_))) {
            self.queue.clear();
        }
        written
    }
}

fn complaint(name: &str, error: &io::Error) -> String {
    format!("cannot write {name}: {}", files::reason(error))
}
