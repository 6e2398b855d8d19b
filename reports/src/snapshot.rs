//! What every thread of a process runs or awaits at one moment.
//!
//! Invariant: as for findings, these types are the JSON format, and may only grow.

use serde::{Deserialize, Serialize};

use crate::{Event, Process};

/// It is not a finding: nothing in it is proved to be wrong.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Snapshot {
    pub occasion: Occasion,
    /// Such as `SIGTERM`, for [`Occasion::Signal`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub signal: Option<String>,
    pub pid: u32,
    pub process: Process,
    /// In order of creation.
    pub threads: Vec<ThreadState>,
}

impl Snapshot {
    pub fn at_timeout(threads: Vec<ThreadState>) -> Self {
        Self { occasion: Occasion::Timeout, threads, ..Self::default() }
    }

    pub fn at_signal(signal: impl Into<String>, threads: Vec<ThreadState>) -> Self {
        Self { occasion: Occasion::Signal, signal: Some(signal.into()), threads, ..Self::default() }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Occasion {
    /// A signal is killing the process.
    Signal,
    /// The run's time is up.
    Timeout,
    #[default]
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ThreadState {
    /// Its `what` is a wait, a join, a call of the kernel or a run.
    #[serde(flatten)]
    pub event: Event,
    /// The name of the system call that it is in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub system_call: Option<String>,
    /// The threads that hold the lock that it wants, or the one that it joins.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub blocked_by: Vec<u32>,
}
