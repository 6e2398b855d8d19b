//! The manners of Valgrind's text, for the scripts that read it.

use serde::{Deserialize, Serialize};

use crate::escape::printable;
use crate::{Process, Summary};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ValgrindManners {
    /// Print findings alone.
    pub quiet: bool,
    /// The lines before and after each finding, unless they are empty.
    pub markers: [String; 2],
}

pub(crate) fn preamble(process: &Process) -> [String; 2] {
    let tool = format!("unsnarl {}, a thread error detector", env!("CARGO_PKG_VERSION"));
    [tool, format!("Command: {}", printable(&process.command.join(" ")))]
}

impl ValgrindManners {
    pub(crate) fn opening(&self, process: &Process) -> String {
        if self.quiet { String::new() } else { preamble(process).join("\n") + "\n\n" }
    }

    pub(crate) fn marked(&self, finding: &str) -> String {
        let [before, after] =
            self.markers.clone().map(|line| if line.is_empty() { line } else { line + "\n" });
        format!("{before}{finding}{after}")
    }

    /// What stands in place of our own summary, which is `text`.
    pub(crate) fn closing(&self, text: String, summary: &Summary) -> String {
        if self.quiet {
            return if summary.write_errors.is_empty() { String::new() } else { text };
        }
        let errors: u64 =
            summary.causes.iter().filter(|cause| !cause.baseline).map(|cause| cause.count).sum();
        let hidden: u64 = summary.suppressed.iter().map(|entry| entry.count).sum();
        let contexts = summary.findings;
        let hidden_contexts: usize = summary.suppressed.iter().map(|entry| entry.ids.len()).sum();
        format!(
            "{text}ERROR SUMMARY: {errors} errors from {contexts} contexts (suppressed: {hidden} from {hidden_contexts})\n"
        )
    }

    pub(crate) fn prefixed(&self, text: &str) -> String {
        let pid = std::process::id();
        text.lines().map(|line| format!("=={pid}== {line}\n")).collect()
    }
}
