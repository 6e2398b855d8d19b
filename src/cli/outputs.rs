//! The options that say where findings go, for a run and for saved findings alike.

use std::path::{Path, PathBuf};

use clap::{Args, ValueHint};
use reports::{Format, Generate, Invocation, Options, text_from_bytes};

#[derive(Args)]
pub struct OutputArgs {
    /// Save findings as JSON Lines; runs can share FOLDER/
    #[arg(long, value_name = "FILE", value_hint = ValueHint::AnyPath)]
    pub(super) json: Option<PathBuf>,

    /// Write SARIF 2.1.0, for code scanning
    #[arg(long, value_name = "FILE")]
    sarif: Option<PathBuf>,

    /// Write one self-contained web page
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,

    /// Write Valgrind's XML
    #[arg(long, value_name = "FILE", hide_short_help = true)]
    xml: Option<PathBuf>,

    /// Write the text report there
    #[arg(long, value_name = "FILE")]
    log_file: Option<PathBuf>,

    /// Print a suppression for each finding, or write them to FILE
    #[arg(long, value_name = "FILE", num_args = 0..=1, require_equals = true, default_missing_value = "all")]
    #[arg(hide_short_help = true)]
    gen_suppressions: Option<PathBuf>,

    /// The status for findings: 66, or 0 not to fail
    #[arg(long, value_name = "N", default_value_t = 66, hide_default_value = true)]
    pub error_exitcode: u8,

    /// The folder that SARIF's paths are relative to; by default the Git checkout
    #[arg(long, value_name = "FOLDER", hide_short_help = true, value_hint = ValueHint::DirPath)]
    source_root: Option<PathBuf>,

    /// Put this text in the XML's usercomment
    #[arg(long, value_name = "TEXT", hide_short_help = true)]
    xml_user_comment: Option<String>,

    /// Print the C library's frames too
    #[arg(long, hide_short_help = true)]
    show_runtime_frames: bool,
}

/// Valgrind's values, which nobody means as a file's name.
fn generation_named_by(value: &Path) -> Option<Generate> {
    match value.to_str()? {
        "no" => Some(Generate::No),
        "all" | "yes" => Some(Generate::InText),
        _ => None,
    }
}

impl OutputArgs {
    /// Each option that can name an output, with its path if it does.
    pub(super) fn paths(&mut self) -> impl Iterator<Item = (&'static str, Option<&mut PathBuf>)> {
        let suppressions =
            self.gen_suppressions.as_mut().filter(|value| generation_named_by(value).is_none());
        [
            ("json", self.json.as_mut()),
            ("sarif", self.sarif.as_mut()),
            ("html", self.html.as_mut()),
            ("xml", self.xml.as_mut()),
            ("log-file", self.log_file.as_mut()),
            ("gen-suppressions", suppressions),
        ]
        .into_iter()
    }

    /// `program_words` is how many of our arguments are the program's own command line.
    pub fn options(self, program_words: usize) -> Options {
        let Self { json, log_file, show_runtime_frames, .. } = self;
        let generate = match self.gen_suppressions {
            None => Generate::No,
            Some(path) => generation_named_by(&path).unwrap_or(Generate::ToFile(path)),
        };
        let invocation = || {
            let own = std::env::args_os().take(std::env::args_os().len().saturating_sub(program_words));
            Invocation {
                arguments: own.map(|word| text_from_bytes(word.as_encoded_bytes())).collect(),
                parent: std::os::unix::process::parent_id(),
                comment: self.xml_user_comment,
                suppressions: generate != Generate::No,
            }
        };
        let documents = [
            self.sarif.map(|path| (Format::sarif(self.source_root.as_deref()), path)),
            self.html.map(|path| (Format::Html { show_runtime_frames }, path)),
            self.xml.map(|path| (Format::Xml(invocation()), path)),
        ];
        let documents = documents.into_iter().flatten().collect();
        Options { json, log_file, documents, generate, show_runtime_frames, ..Options::default() }
    }
}
