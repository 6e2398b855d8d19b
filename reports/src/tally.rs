//! The records that a run's processes make, and their sum.
//!
//! Invariant: the sum depends on the records alone, so any process can rebuild it after `exec`.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::destination::Channel;
use crate::{Cause, CauseId, Limit, Rules, Summary, Suppressed};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Record {
    /// A process met this cause for the first time, and it passed the filters.
    Found(Cause),
    Repeated(CauseId, u64),
    Hidden(CauseId),
    /// With the key under which its repeats are counted.
    Suppressed(CauseId, Suppressed),
    /// A line of JSON, for the documents that are written at the end.
    Kept(String),
    /// They are too large to cross `exec` on a command line.
    Rules(Arc<Rules>),
    NotStarted(String),
    Limit(Limit),
    /// Output that the outermost process is to write.
    Relay(Channel, String),
    WriteError(String),
    /// A dying process writes this one without `serde`.
    InternalError(String),
    Ended {
        threaded: bool,
    },
}

#[derive(Clone, Default)]
pub(crate) struct Tally {
    summary: Summary,
    /// Indexes into `summary.causes`.
    found: HashMap<CauseId, usize>,
    /// Indexes into `summary.suppressed`.
    suppressed: HashMap<CauseId, usize>,
    hidden: HashSet<CauseId>,
    pub kept: Vec<String>,
    pub rules: Option<Arc<Rules>>,
}

impl Tally {
    pub fn add(&mut self, record: Record) {
        let summary = &mut self.summary;
        match record {
            Record::Found(cause) if self.found.contains_key(&cause.id) => {
                self.add(Record::Repeated(cause.id, cause.count));
            }
            Record::Found(cause) => {
                self.found.insert(cause.id, summary.causes.len());
                summary.add_cause(cause);
            }
            Record::Repeated(id, times) => {
                let count = match (self.found.get(&id), self.suppressed.get(&id)) {
                    (Some(&index), _) => &mut summary.causes[index].count,
                    (_, Some(&index)) => &mut summary.suppressed[index].count,
                    (None, None) => return,
                };
                *count = count.saturating_add(times);
            }
            Record::Suppressed(key, suppressed) => {
                self.suppressed.insert(key, summary.add_suppressed(suppressed));
            }
            Record::Kept(line) => self.kept.push(line),
            Record::Rules(rules) => self.rules = Some(rules),
            Record::NotStarted(reason) => summary.not_started.push(reason),
            Record::Hidden(id) => {
                self.hidden.insert(id);
            }
            Record::Limit(limit) => {
                limit.merge_into(&mut summary.limits);
            }
            Record::Relay(..) => {}
            Record::WriteError(error) => summary.add_write_error(error),
            Record::InternalError(reason) => _ = summary.internal_errors.insert(reason),
            Record::Ended { threaded } => {
                summary.processes += 1;
                summary.threaded_processes += u64::from(threaded);
            }
        }
    }

    pub fn has(&self, id: CauseId) -> bool {
        self.found.contains_key(&id)
    }

    pub fn into_summary(self) -> Summary {
        let hidden = self.hidden.iter().filter(|&&id| !self.has(id)).count();
        Summary { hidden, ..self.summary }
    }
}
