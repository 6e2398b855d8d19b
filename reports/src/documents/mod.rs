//! The formats that are one whole document, and so are written when the run ends.
//!
//! Invariant: a document depends on the [`Report`] alone, but for the source lines around an excerpt, so it
//! is the same live and afterwards. All of the program's text passes through `printable`, and then through
//! the escaping of the library that writes the format.

mod card;
mod cycle;
mod html;
mod sarif;
mod xml;

use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::output::{Put, gathered};
use crate::parallel::Cores;
use crate::{Report, text_from_bytes};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Format {
    Html {
        show_runtime_frames: bool,
    },
    Sarif {
        /// Files below it are named relative to it, which is how code scanning finds them in a repository.
        source_root: String,
    },
    Xml(Invocation),
}

/// What Valgrind's XML says of the tool's own start.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Invocation {
    /// The tool's command line, without the program's.
    pub arguments: Vec<String>,
    pub parent: u32,
    pub comment: Option<String>,
    /// Give each error a suppression.
    pub suppressions: bool,
}

impl Format {
    /// The source root is by default the Git checkout that we are in, or else the working folder.
    pub fn sarif(source_root: Option<&Path>) -> Self {
        let here = std::env::current_dir().unwrap_or_default();
        let checkout = || here.ancestors().find(|folder| folder.join(".git").exists()).unwrap_or(&here);
        let root = here.join(source_root.unwrap_or_else(checkout));
        Self::Sarif { source_root: text_from_bytes(root.as_os_str().as_encoded_bytes()) }
    }

    pub fn render(&self, report: &Report) -> String {
        gathered(|put| self.write(report, Cores::One, put))
    }

    pub(crate) fn write(&self, report: &Report, cores: Cores, put: Put) {
        match self {
            Self::Html { show_runtime_frames } => put(&html::render(report, *show_runtime_frames)),
            Self::Sarif { source_root } => sarif::write(report, source_root, cores, put),
            Self::Xml(invocation) => xml::write(report, invocation, cores, put),
        }
    }

    pub(crate) fn extension(&self) -> &'static str {
        match self {
            Self::Html { .. } => "html",
            Self::Sarif { .. } => "sarif",
            Self::Xml(_) => "xml",
        }
    }
}
