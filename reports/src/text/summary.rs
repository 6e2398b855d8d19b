//! The summary of a run, or of many: its phrases, which every format shares, and its text.

use super::wording::{self, counted};
use super::{ERROR, NOTE, PLAIN, TextFormat};
use crate::{Summary, Suppressed};

/// A broken installation fails every one of a suite's thousand tests in the same way.
const MOST_DOUBTS: usize = 20;

impl Summary {
    /// Such as "2 data races, 1 deadlock".
    pub(crate) fn verdict(&self) -> String {
        let kinds = self.kinds.iter().map(|(&kind, &count)| {
            let (one, many) = wording::kind_nouns(kind);
            counted(count as u64, one, many)
        });
        match self.findings {
            0 if self.causes.iter().any(|cause| cause.baseline) => "no new findings".to_owned(),
            0 => "no findings".to_owned(),
            _ => kinds.collect::<Vec<_>>().join(", "),
        }
    }

    /// How much was checked. Without a second thread there can be no race.
    pub(crate) fn coverage(&self) -> String {
        let runs = self.runs.map(|runs| counted(runs, "run", "runs") + "; ").unwrap_or_default();
        let processes = counted(self.processes, "process", "processes");
        format!("{runs}{} of {processes} had a second thread", self.threaded_processes)
    }

    /// What was hidden, and what the detector could not see.
    pub(crate) fn remarks(&self) -> Vec<String> {
        let findings = |count: usize| counted(count as u64, "finding", "findings");
        let known = self.causes.iter().filter(|cause| cause.baseline).count();
        let counts = [("the baseline holds", known), ("filters hid", self.hidden)];
        let counts = counts.into_iter().filter(|&(_, count)| count > 0);
        let suppressed = self.suppressed.iter().map(|Suppressed { name, origin, ids, count }| {
            let times = counted(*count, "time", "times");
            format!("the suppression `{name}` ({origin}) hid {}, seen {times}", findings(ids.len()))
        });
        (counts.map(|(what, count)| format!("{what} {}", findings(count))))
            .chain(suppressed)
            .chain(self.limits.iter().map(wording::limit))
            .collect()
    }

    /// The reasons not to trust an absence of findings.
    pub(crate) fn doubts(&self) -> Vec<String> {
        let nothing =
            (self.runs.is_some() && self.checked_nothing()).then(|| "nothing was checked".to_owned());
        let not_started =
            self.not_started.iter().map(|reason| format!("a process could not start: {reason}"));
        let failed = self
            .internal_errors
            .iter()
            .map(|reason| format!("unsnarl failed, and left unchecked the rest of {reason}"));
        let mut all = (nothing.into_iter().chain(failed).chain(not_started))
            .chain(self.write_errors.iter().chain(&self.unfinished).cloned());
        let mut doubts: Vec<_> = all.by_ref().take(MOST_DOUBTS).collect();
        doubts.extend(
            Some(all.count()).filter(|&rest| rest > 0).map(|rest| format!("and {rest} more like these")),
        );
        doubts
    }
}

impl TextFormat {
    pub fn summary(self, summary: &Summary) -> String {
        let mut page = self.page(String::new());
        let scope = match summary.runs {
            Some(_) => format!(" in {}", summary.coverage()),
            None if summary.processes > 1 => {
                format!(" in {} processes, {} with threads", summary.processes, summary.threaded_processes)
            }
            None => String::new(),
        };
        page.tagged(
            if summary.findings == 0 { NOTE } else { ERROR },
            "unsnarl",
            &(summary.verdict() + &scope),
        );
        let causes = || summary.causes.iter().filter(|cause| !cause.baseline);
        let width = causes().map(|cause| cause.count.to_string().len()).max().unwrap_or(0);
        for cause in causes() {
            page.line(2, PLAIN, &format!("{:>width$}x {} [{}]", cause.count, cause.headline, cause.id));
        }
        summary.remarks().iter().for_each(|remark| page.tagged(NOTE, "note", remark));
        summary.doubts().iter().for_each(|doubt| page.tagged(ERROR, "error", doubt));
        page.text
    }
}
