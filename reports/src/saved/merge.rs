//! Merges the saved lines of many runs into one report.
//!
//! Invariant: whatever makes a run incomplete is in the merged summary, so merging twice loses no doubt.
//! Gives up: a cause's count is of all its occurrences, whichever of them pass the filters.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use super::reader::Lines;
use super::{Report, read};
use crate::escape::path_text;
use crate::parallel::Cores;
use crate::source::Sources;
use crate::suppressions::Suppression;
use crate::variety::Variety;
use crate::{Cause, CauseId, Error, Filter, Finding, Header, Line, Occasion, Rules, Summary, Suppressed};

pub(super) struct Merger<'a> {
    filter: &'a Filter,
    rules: &'a Rules,
    report: Report,
    run: Run,
    /// Indexes into `report.findings`.
    shown: HashMap<CauseId, usize>,
    filtered: HashSet<CauseId>,
    suppressed: HashMap<CauseId, &'a Suppression>,
    counts: HashMap<CauseId, u64>,
    variety: Variety,
    sources: Sources,
}

/// The lines from one `version` line to the next, since files may have been joined end to end.
#[derive(Default)]
struct Run {
    header: Option<Header>,
    summary: Option<Summary>,
    causes: HashSet<CauseId>,
}

impl<'a> Merger<'a> {
    pub fn new(filter: &'a Filter, rules: &'a Rules) -> Self {
        let summary = Summary { runs: Some(0), ..Summary::default() };
        Self {
            filter,
            rules,
            report: Report { summary, ..Report::default() },
            run: Run::default(),
            shown: HashMap::new(),
            filtered: HashSet::new(),
            suppressed: HashMap::new(),
            counts: HashMap::new(),
            variety: Variety::default(),
            sources: Sources::default(),
        }
    }

    /// Reads the file, unless its lines were read ahead.
    pub fn add_file(&mut self, path: &Path, ahead: Option<Lines>) -> Result<(), Error> {
        let (name, mut is_empty) = (path_text(path), true);
        let take = |line| {
            is_empty = false;
            match line {
                Ok(Line::Version(header)) => {
                    self.end_run(&name);
                    self.run.header = Some(header);
                }
                Ok(Line::Summary(summary)) => self.run.summary = Some(summary),
                Ok(Line::Finding(finding) | Line::Occurrence(finding)) => self.add_finding(finding),
                Ok(Line::InternalError { reason }) => _ = self.report.summary.internal_errors.insert(reason),
                Ok(other) => self.report.add(other),
                Err(problem) => self.report.summary.unfinished.push(problem),
            }
        };
        match ahead {
            Some(lines) => lines.into_iter().for_each(take),
            None => read(path, Cores::All, take)?,
        }
        if is_empty {
            self.report.summary.unfinished.push(format!("{name} is empty"));
        }
        self.end_run(&name);
        Ok(())
    }

    fn add_finding(&mut self, mut finding: Finding) {
        let id = finding.id;
        self.run.causes.insert(id);
        if !self.filter.keeps(&finding) {
            self.filtered.insert(id);
        } else if let Some(suppression) = self.rules.suppressions.hiding(&finding) {
            self.suppressed.entry(id).or_insert(suppression);
        } else {
            finding.baseline |= self.rules.baseline.holds(&finding, &mut self.sources);
            let Report { findings, occurrences, .. } = &mut self.report;
            let index = *self.shown.entry(id).or_insert(findings.len());
            let Some(first) = findings.get_mut(index) else { return findings.push(finding) };
            first.baseline &= finding.baseline;
            // Only now, since most causes come once and need no record of their variety.
            self.variety.add(first);
            if self.variety.add(&finding) {
                occurrences.push(finding);
            }
        }
    }

    fn end_run(&mut self, file: &str) {
        let Run { header, summary, causes } = std::mem::take(&mut self.run);
        if header.is_none() && summary.is_none() && causes.is_empty() {
            return;
        }
        let summary = summary.unwrap_or_else(|| {
            let command = header.as_ref().map(|header| header.process.short_command());
            let killed = command
                .map(|command| format!("the run of `{command}` was killed or is still going ({file})"));
            Summary { processes: 1, unfinished: killed.into_iter().collect(), ..Summary::default() }
        });
        let counted: HashMap<_, _> = summary.causes.iter().map(|cause| (cause.id, cause.count)).collect();
        for id in causes {
            let count = self.counts.entry(id).or_default();
            *count = count.saturating_add(counted.get(&id).copied().unwrap_or(1));
        }
        self.report.summary.add_run(summary);
        if let Some(header) = header.filter(|_| self.report.header == Header::default()) {
            self.report.header = header;
        }
    }

    pub fn finish(mut self) -> Report {
        let Report { header, findings, snapshots, summary, .. } = &mut self.report;
        // A report that is merged again has both the snapshots and these sentences.
        let mut said: HashSet<_> = summary.unfinished.iter().cloned().collect();
        let late = snapshots.iter().filter(|snapshot| snapshot.occasion == Occasion::Timeout);
        let late = late.map(|snapshot| format!("`{}` ran out of time", snapshot.process.short_command()));
        summary.unfinished.extend(late.filter(|sentence| said.insert(sentence.clone())));
        *header = Header::new(header.pid, std::mem::take(&mut header.process));
        findings.iter().for_each(|finding| summary.add_cause(Cause::of(finding, self.counts[&finding.id])));
        let is_gone = |id: &CauseId| !self.shown.contains_key(id);
        let mut suppressed: Vec<_> = self.suppressed.iter().filter(|(id, _)| is_gone(id)).collect();
        suppressed.sort_by_key(|&(id, suppression)| (&suppression.origin, id));
        for (&id, suppression) in suppressed {
            summary.add_suppressed(Suppressed::of(suppression, id, self.counts[&id]));
        }
        let filtered = self.filtered.iter().filter(|id| is_gone(id) && !self.suppressed.contains_key(id));
        summary.hidden = summary.hidden.saturating_add(filtered.count());
        self.report
    }
}
