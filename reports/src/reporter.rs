//! The writer.
#![allow(unused_variables)]

use std::ffi::OsString;

use crate::{CauseId, Crash, Finding, Limit, Options, Outcome, Sink};

/// One line, ready to print after `unsnarl: `.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

/// Takes the findings of one process. It is `Sync`.
pub struct Reporter;

impl Reporter {
    /// In the outermost process, before the program starts.
    pub fn start(options: Options, sink: Option<Sink>) -> Result<Self, Error> {
        Ok(Self)
    }
    /// Before `exec`, which may still fail: the reporter stays usable.
    pub fn handover(&self) -> String {
        String::new()
    }
    /// After `exec`, with the new program's command line.
    pub fn resume(handover: &str, command: &[OsString], sink: Option<Sink>) -> Result<Self, Error> {
        Ok(Self)
    }
    /// In the parent, before every `fork`, `vfork` or `clone` of a process. Children cannot report without it.
    pub fn before_fork(&self) {}
    /// In the child. Drops the sink.
    pub fn after_fork(&self) {}
    /// Before the guest's `setuid` and its kin, with the new effective user.
    pub fn before_user_change(&self, uid: u32) {}
    /// Prints what children have found so far. Cheap; call it when the guest reaps a child.
    pub fn poll(&self) {}
    /// Returns the cause, or `None` if a filter hid the finding.
    pub fn report(&self, finding: Finding) -> Option<CauseId> {
        None
    }
    /// Counts further occurrences of a cause that `report` returned.
    pub fn repeat(&self, cause: CauseId, times: u64) {}
    pub fn limit(&self, note: Limit) {}
    pub fn crash(&self, crash: Crash) {}
    /// At exit, with the number of threads that the process has had.
    pub fn finish(&self, threads: u32) -> Outcome {
        Outcome::default()
    }
}
