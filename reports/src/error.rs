//! A refusal.

use std::io;
use std::path::Path;

use crate::escape::{path_text, printable};
use crate::files;

/// One line, ready to print after `unsnarl: `.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

impl Error {
    pub(crate) fn new(message: String) -> Self {
        Self(printable(&message))
    }

    pub(crate) fn reading(path: &Path, error: &io::Error) -> Self {
        Self::new(format!("cannot read {}: {}", path_text(path), files::reason(error)))
    }
}
