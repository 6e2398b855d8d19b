//! JSON Lines.
//!
//! Invariant: one record is one line, whichever characters a reader takes for line ends.

use std::fmt::Write;

use serde::{Deserialize, Deserializer, Serialize};

use crate::escape::{is_active, is_plain};
use crate::{Crash, Finding, Process, Snapshot, Summary};

/// Changes only if a field is removed or changes its meaning.
pub const FORMAT_VERSION: u32 = 1;

/// One line of a `--json` file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "kebab-case")]
pub enum Line {
    Version(Header),
    Finding(Finding),
    /// A cause that already has its `finding` line, in other threads or with other callers.
    Occurrence(Finding),
    Crash(Crash),
    Snapshot(Snapshot),
    Summary(Summary),
    /// A process died of a fault of unsnarl's. The summary, if one follows, has it too.
    InternalError {
        reason: String,
    },
    /// A line from a later version.
    #[serde(other)]
    Unknown,
}

/// The first line, which describes the outermost process.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Header {
    /// The format's version.
    pub version: u32,
    /// The version of unsnarl.
    pub unsnarl: String,
    pub pid: u32,
    pub process: Process,
}

impl Header {
    pub(crate) fn new(pid: u32, process: Process) -> Self {
        Self { version: FORMAT_VERSION, unsnarl: env!("CARGO_PKG_VERSION").to_owned(), pid, process }
    }
}

impl Line {
    /// The line with its newline.
    pub fn to_json(&self) -> String {
        encode(self) + "\n"
    }

    pub fn from_json(line: &str) -> Result<Self, serde_json::Error> {
        // Looking for the tag means copying the whole object first, and we write the tag at its start.
        if line.starts_with(r#"{"type":"finding","#) {
            return serde_json::from_str(line).map(Self::Finding);
        }
        if line.starts_with(r#"{"type":"occurrence","#) {
            return serde_json::from_str(line).map(Self::Occurrence);
        }
        serde_json::from_str(line)
    }
}

/// What [`Line::to_json`] gives for the variant named `tag`, without a copy of its content.
pub(crate) fn line(tag: &str, content: &impl Serialize) -> String {
    #[derive(Serialize)]
    struct Tagged<'a, T> {
        r#type: &'a str,
        #[serde(flatten)]
        content: &'a T,
    }
    encode(&Tagged { r#type: tag, content }) + "\n"
}

/// Reads a list into no more room than it needs. A growing one has up to four times that.
pub(crate) fn fitted<'de, D: Deserializer<'de>, T: Deserialize<'de>>(list: D) -> Result<Vec<T>, D::Error> {
    // Moving leaves a block that the next list grows in, where shrinking would leave a gap.
    let mut grown = Vec::deserialize(list)?;
    let mut fitted = Vec::with_capacity(grown.len());
    fitted.append(&mut grown);
    Ok(fitted)
}

/// JSON that is also safe to print. `serde_json` leaves C1 controls and U+2028 as they are, and Python's
/// `splitlines` breaks at both. They can only occur within strings, where an escape means the same.
pub(crate) fn encode(value: &impl Serialize) -> String {
    let json = serde_json::to_string(value).expect("every map in this crate has string keys");
    if is_plain(&json) {
        return json;
    }
    let mut safe = String::with_capacity(json.len() + 1);
    for c in json.chars() {
        if is_active(c) {
            let _ = write!(safe, "\\u{:04x}", u32::from(c));
        } else {
            safe.push(c);
        }
    }
    safe
}
