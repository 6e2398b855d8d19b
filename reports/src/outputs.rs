//! All the outputs that the user asked for.
//!
//! Invariant: no file that unsnarl was given to read is emptied, and a document shares its file with nothing.

use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::destination::{Channel, Destination};
use crate::escape::path_text;
use crate::files::Identity;
use crate::output::Output;
use crate::parallel::Cores;
use crate::{Error, Format, Options, Report, Sink};

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Outputs {
    pub text: Output,
    pub json: Option<Output>,
    pub suppressions: Option<Output>,
    documents: Vec<(Format, Output)>,
}

impl Outputs {
    /// Creates or empties the files.
    pub fn prepare(options: &Options) -> Result<Self, Error> {
        let prepare = |path: &PathBuf, extension| {
            refuse_input(path, extension, &options.inputs)?;
            Output::prepare(path, options.command.first().map(AsRef::as_ref), extension).map_err(Error::new)
        };
        let optional =
            |path: Option<&PathBuf>, extension| path.map(|path| prepare(path, extension)).transpose();
        let mut outputs = Self {
            text: optional(options.log_file.as_ref(), "log")?.unwrap_or_else(Output::standard_error),
            json: optional(options.json.as_ref(), "jsonl")?,
            suppressions: optional(options.generate.file(), "supp")?,
            documents: Vec::new(),
        };
        for (format, path) in &options.documents {
            let output = prepare(path, format.extension())?;
            let is_file = matches!(output.destination, Destination::File { own: Some(_), .. });
            if is_file && outputs.all().any(|other| other.destination == output.destination) {
                return Err(Error::new(format!("{} is named for two outputs", path_text(path))));
            }
            outputs.documents.push((format.clone(), output));
        }
        Ok(outputs)
    }

    pub fn all(&self) -> impl Iterator<Item = &Output> {
        let documents = self.documents.iter().map(|(_, output)| output);
        [&self.text].into_iter().chain(&self.json).chain(&self.suppressions).chain(documents)
    }

    pub fn of(&mut self, channel: Channel) -> Option<&mut Output> {
        match channel {
            Channel::Text => Some(&mut self.text),
            Channel::Json => self.json.as_mut(),
            Channel::Suppressions => self.suppressions.as_mut(),
        }
    }

    pub fn has_documents(&self) -> bool {
        !self.documents.is_empty()
    }

    /// Returns what went wrong.
    pub fn write_documents(&mut self, report: &Report, cores: Cores, sink: Option<&Sink>) -> Vec<String> {
        let write = |(format, output): &mut (Format, Output)| {
            output.close_with(sink, |put| format.write(report, cores, put)).err()
        };
        self.documents.iter_mut().filter_map(write).collect()
    }
}

/// A run that saved its findings into its own baseline would pass the second time.
fn refuse_input(path: &Path, extension: &str, inputs: &[PathBuf]) -> Result<(), Error> {
    let Ok(output) = fs::metadata(path) else { return Ok(()) };
    let is_it = |input| fs::metadata(input).is_ok_and(|input| Identity::of(&input) == Identity::of(&output));
    if (output.is_file() || output.is_dir() && extension == "jsonl") && inputs.iter().any(is_it) {
        return Err(Error::new(format!("{} is both an input and an output", path_text(path))));
    }
    Ok(())
}
