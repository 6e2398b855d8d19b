//! The records that a run's processes make, and their sum.
//!
//! Invariant: the sum depends on the records alone, so any process can rebuild it after `exec`.

use std::collections::{HashMap, HashSet};

use serde::{Deserialize, Serialize};

use crate::destination::Channel;
use crate::{Cause, CauseId, Limit, Summary};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Record {
    /// A process met this cause for the first time, and it passed the filters.
    Found(Cause),
    Repeated(CauseId, u64),
    Hidden(CauseId),
    Limit(Limit),
    /// Output that the outermost process is to write.
    Relay(Channel, String),
    WriteError(String),
    Ended {
        threaded: bool,
    },
}

#[derive(Clone, Default)]
pub(crate) struct Tally {
    summary: Summary,
    /// Indexes into `summary.causes`.
    found: HashMap<CauseId, usize>,
    hidden: HashSet<CauseId>,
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
                *summary.kinds.entry(cause.kind).or_default() += 1;
                summary.findings += 1;
                summary.causes.push(cause);
            }
            Record::Repeated(id, times) => {
                if let Some(&index) = self.found.get(&id) {
                    let count = &mut summary.causes[index].count;
                    *count = count.saturating_add(times);
                }
            }
            Record::Hidden(id) => {
                self.hidden.insert(id);
            }
            Record::Limit(limit) => {
                limit.merge_into(&mut summary.limits);
            }
            Record::Relay(..) => {}
            Record::WriteError(error) => {
                if !summary.write_errors.contains(&error) {
                    summary.write_errors.push(error);
                }
            }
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
