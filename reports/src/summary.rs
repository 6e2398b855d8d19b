//! The account of a whole run: what was found, what was hidden, and what could not be checked.
//!
//! Invariant: as for findings, these types are the JSON format, and may only grow.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::suppressions::Suppression;
use crate::{CauseId, Finding, Kind};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Summary {
    /// The number of distinct causes that passed the filters, and are not in the baseline.
    pub findings: usize,
    pub kinds: BTreeMap<Kind, usize>,
    /// In the order in which they were found.
    pub causes: Vec<Cause>,
    /// The number of causes of which the filters hid every occurrence.
    pub hidden: usize,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub suppressed: Vec<Suppressed>,
    pub limits: Vec<Limit>,
    /// The processes that ended under the detector, and how many of them had a second thread.
    pub processes: u64,
    pub threaded_processes: u64,
    /// Why the outputs are incomplete, if they are.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub write_errors: Vec<String>,
    /// Why each process that could not start did not.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub not_started: Vec<String>,
    /// Why each process that died of a fault of unsnarl's did.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub internal_errors: BTreeSet<String>,
    /// In a merged report, how many runs it is of, and what is missing from their files.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub runs: Option<u64>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unfinished: Vec<String>,
}

impl Summary {
    pub fn checked_nothing(&self) -> bool {
        self.processes == 0
    }

    /// Whether a finding may be missing, because a process did not start or its output is not whole.
    pub fn is_incomplete(&self) -> bool {
        [&self.write_errors, &self.not_started, &self.unfinished].iter().any(|reasons| !reasons.is_empty())
    }

    /// Whether unsnarl itself has failed, in a way that fails the run.
    pub(crate) fn has_failures(&self) -> bool {
        !self.write_errors.is_empty() || !self.internal_errors.is_empty()
    }

    pub(crate) fn add_cause(&mut self, cause: Cause) {
        if !cause.baseline {
            *self.kinds.entry(cause.kind).or_default() += 1;
            self.findings += 1;
        }
        self.causes.push(cause);
    }

    /// Returns the index of the suppression's entry.
    pub(crate) fn add_suppressed(&mut self, more: Suppressed) -> usize {
        let Some(index) = self.suppressed.iter().position(|known| known.origin == more.origin) else {
            self.suppressed.push(more);
            return self.suppressed.len() - 1;
        };
        let known = &mut self.suppressed[index];
        known.count = known.count.saturating_add(more.count);
        known.ids.extend(more.ids);
        index
    }

    pub(crate) fn add_write_error(&mut self, error: String) {
        if !self.write_errors.contains(&error) {
            self.write_errors.push(error);
        }
    }

    /// Adds all but the causes, which may yet be filtered.
    pub(crate) fn add_run(&mut self, run: Self) {
        self.runs = Some(self.runs.unwrap_or(0).saturating_add(run.runs.unwrap_or(1)));
        self.processes = self.processes.saturating_add(run.processes);
        self.threaded_processes = self.threaded_processes.saturating_add(run.threaded_processes);
        self.hidden = self.hidden.saturating_add(run.hidden);
        for suppressed in run.suppressed {
            self.add_suppressed(suppressed);
        }
        for limit in run.limits {
            limit.merge_into(&mut self.limits);
        }
        self.write_errors.extend(run.write_errors);
        self.not_started.extend(run.not_started);
        self.internal_errors.extend(run.internal_errors);
        self.unfinished.extend(run.unfinished);
    }
}

/// What one suppression hid.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Suppressed {
    pub name: String,
    /// Its file and line.
    pub origin: String,
    /// The causes, and how many times they occurred in all.
    pub ids: BTreeSet<CauseId>,
    pub count: u64,
}

impl Suppressed {
    pub(crate) fn of(suppression: &Suppression, id: CauseId, count: u64) -> Self {
        Self { name: suppression.name.clone(), origin: suppression.origin.clone(), ids: [id].into(), count }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Cause {
    pub id: CauseId,
    pub kind: Kind,
    pub headline: String,
    /// How many times it occurred.
    pub count: u64,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub baseline: bool,
}

impl Cause {
    pub(crate) fn of(finding: &Finding, count: u64) -> Self {
        Self {
            id: finding.id,
            kind: finding.kind,
            headline: finding.headline(),
            count,
            baseline: finding.baseline,
        }
    }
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
    /// As under Valgrind, findings decide the status even of a program that failed.
    pub overrides_failure: bool,
}

impl Outcome {
    /// The status of a run whose reports are incomplete, and that would otherwise pass (`EX_IOERR`).
    pub const WRITE_FAILED: u8 = 74;

    /// The status to exit with, given the program's own and `--error-exitcode`.
    pub fn exit_status(self, program: u8, error_exitcode: u8) -> u8 {
        match program {
            _ if self.findings > 0 && error_exitcode != 0 && (program == 0 || self.overrides_failure) => {
                error_exitcode
            }
            0 if self.write_failed => Self::WRITE_FAILED,
            status => status,
        }
    }
}
