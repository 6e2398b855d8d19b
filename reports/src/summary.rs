//! The account of a whole run: what was found, what was hidden, and what could not be checked.
//!
//! Invariant: as for findings, these types are the JSON format, and may only grow.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{CauseId, Kind};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Summary {
    /// The number of distinct causes that passed the filters.
    pub findings: usize,
    pub kinds: BTreeMap<Kind, usize>,
    /// In the order in which they were found.
    pub causes: Vec<Cause>,
    /// The number of causes of which the filters hid every occurrence.
    pub hidden: usize,
    pub limits: Vec<Limit>,
    /// The processes that ended under the detector, and how many of them had a second thread.
    pub processes: u64,
    pub threaded_processes: u64,
    /// Why the outputs are incomplete, if they are.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub write_errors: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Cause {
    pub id: CauseId,
    pub kind: Kind,
    pub headline: String,
    /// How many times it occurred.
    pub count: u64,
}

/// Something that the detector could not see or had to guess. Counts of one variant add up, and equal
/// notes are listed once.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "what", rename_all = "kebab-case")]
pub enum Limit {
    HistoryReset {
        count: u64,
    },
    GuessedHandOffs {
        count: u64,
    },
    RanNatively {
        path: String,
    },
    UnknownSystemCall {
        number: u64,
    },
    /// Anything else, as a sentence without its full stop.
    Other {
        text: String,
    },
    /// A limit from a later version.
    #[serde(other)]
    Unknown,
}

impl Limit {
    /// Adds this note to a list, and says whether it is new there.
    pub(crate) fn merge_into(self, limits: &mut Vec<Self>) -> bool {
        for known in limits.iter_mut() {
            match (known, &self) {
                (Self::HistoryReset { count }, Self::HistoryReset { count: more })
                | (Self::GuessedHandOffs { count }, Self::GuessedHandOffs { count: more }) => {
                    *count = count.saturating_add(*more);
                    return false;
                }
                (known, new) if known == new => return false,
                _ => {}
            }
        }
        limits.push(self);
        true
    }

    pub(crate) fn is_empty(&self) -> bool {
        matches!(self, Self::HistoryReset { count: 0 } | Self::GuessedHandOffs { count: 0 })
    }
}

/// What the reports mean for the exit status of one process.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Outcome {
    /// The distinct causes in the whole run. Always 0 in a child, which keeps its own status.
    pub findings: usize,
    /// Something was lost. In a child, only a finding that the outermost process will not count.
    pub write_failed: bool,
}

impl Outcome {
    /// The status of a run whose reports are incomplete, and that would otherwise pass (`EX_IOERR`).
    pub const WRITE_FAILED: u8 = 74;

    /// The status to exit with, given the program's own and `--error-exitcode`.
    pub fn exit_status(self, program: u8, error_exitcode: u8) -> u8 {
        match program {
            0 if self.findings > 0 && error_exitcode != 0 => error_exitcode,
            0 if self.write_failed => Self::WRITE_FAILED,
            status => status,
        }
    }
}
