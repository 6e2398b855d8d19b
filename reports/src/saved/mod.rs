//! Findings that were saved with `--json`: reading them, merging them, and writing them again.

mod merge;
mod reader;
mod threads;
mod write;

use std::path::PathBuf;

pub(crate) use reader::{files_in, read};

use crate::parallel::Cores;
use crate::{Crash, Error, Filter, Finding, Header, Line, Rules, Snapshot, Summary};

/// All that is known of one run or of many, which is what every format renders.
#[derive(Clone, Debug, Default)]
pub struct Report {
    pub header: Header,
    /// One for each cause, in the order found. Those in the baseline are among them.
    pub findings: Vec<Finding>,
    /// Further occurrences of those causes, in other threads or with other callers.
    pub occurrences: Vec<Finding>,
    pub crashes: Vec<Crash>,
    pub snapshots: Vec<Snapshot>,
    pub summary: Summary,
}

impl Report {
    /// Merges files, and the files in folders.
    pub fn merge(paths: &[PathBuf], filter: &Filter, rules: &Rules) -> Result<Self, Error> {
        let mut merger = merge::Merger::new(filter, rules);
        let files = files_in(paths)?;
        Cores::All.map(
            &files,
            |file| reader::read_if_small(file),
            |ahead| files.iter().zip(ahead).try_for_each(|(file, lines)| merger.add_file(file, lines?)),
        )?;
        Ok(merger.finish())
    }

    /// Takes in a line of a single run, which needs no merging.
    pub(crate) fn add(&mut self, line: Line) {
        match line {
            Line::Version(header) => self.header = header,
            Line::Finding(finding) => self.findings.push(finding),
            Line::Occurrence(finding) => self.occurrences.push(finding),
            Line::Crash(crash) => self.crashes.push(crash),
            Line::Snapshot(snapshot) => self.snapshots.push(snapshot),
            Line::Summary(summary) => self.summary = summary,
            Line::InternalError { .. } | Line::Unknown => {}
        }
    }

    /// The findings that are not in the baseline.
    pub fn new_findings(&self) -> impl Iterator<Item = &Finding> {
        self.findings.iter().filter(|finding| !finding.baseline)
    }
}
