//! The way of one finding: through the filters, the suppressions and the baseline, and then to the outputs.

use std::sync::Arc;

use super::state::State;
use crate::destination::Channel;
use crate::frame::site_index;
use crate::source::Sources;
use crate::suppressions::entry_for;
use crate::tally::Record;
use crate::{Cause, CauseId, Finding, Frame, Line, Rules, Suppressed};

impl State {
    pub fn report(&mut self, mut finding: Finding) -> Option<CauseId> {
        let id = CauseId::of(&finding, &mut self.sources);
        if !self.run.filter.keeps(&finding) {
            if self.hidden.insert(id) {
                self.ledger.post(Record::Hidden(id));
            }
            return None;
        }
        let rules = self.rules();
        if let Some(suppression) = rules.suppressions.hiding(&finding) {
            let key = id.under(&suppression.origin);
            if !self.is_repeat(key) {
                self.ledger.post(Record::Suppressed(key, Suppressed::of(suppression, id, 1)));
            }
            return Some(key);
        }
        (finding.id, finding.pid, finding.process) = (id, std::process::id(), self.process.clone());
        finding.baseline = rules.baseline.holds(&finding, &mut self.sources);
        self.errors += u64::from(!finding.baseline);
        self.write(finding);
        let _ = self.ledger.flush();
        Some(id)
    }

    /// If the spool is gone with the rules in it, nothing is hidden.
    fn rules(&mut self) -> Arc<Rules> {
        if self.rules.is_none() {
            self.rules = self.ledger.rules();
        }
        self.rules.clone().unwrap_or_default()
    }

    /// Counts an occurrence, unless it is this process's first.
    fn is_repeat(&mut self, key: CauseId) -> bool {
        let known = self.repeats.len();
        self.repeats.entry(key).and_modify(|count| *count = count.saturating_add(1)).or_insert(0);
        self.repeats.len() == known
    }

    fn write(&mut self, mut finding: Finding) {
        let is_repeat = self.is_repeat(finding.id);
        let first = !is_repeat && self.ledger.claim(Cause::of(&finding, 1));
        let differs = self.saves() && self.variety.add(&finding);
        // Another process has written the entry for a cause that is new here and not to the run.
        let entry = self.suppression_for(&finding, first).filter(|_| first || is_repeat);
        if first || differs {
            finding.events.iter_mut().for_each(|event| quote_source(&mut event.stack, &mut self.sources));
        }
        if first {
            self.collect();
            let text = (!finding.baseline).then(|| self.text_of(&finding));
            // JSON goes first, since standard error may block.
            let in_json = self.save(&Line::Finding(finding));
            self.only_relayed |= text.is_some_and(|text| !self.print(text)) && !in_json;
        } else if differs {
            self.save(&Line::Occurrence(finding));
        }
        if let Some(entry) = entry {
            self.deliver(
                if self.run.suppressions_in_text { Channel::Text } else { Channel::Suppressions },
                entry,
            );
        }
    }

    fn text_of(&self, finding: &Finding) -> String {
        let text = self.run.format.finding(finding, !self.is_outermost());
        self.run.valgrind.as_ref().map(|manners| manners.marked(&text)).unwrap_or(text)
    }

    /// An entry for each cause, and one more for each occurrence that those so far would not hide.
    fn suppression_for(&mut self, finding: &Finding, first: bool) -> Option<String> {
        let is_wanted = self.run.suppressions_in_text || self.run.outputs.suppressions.is_some();
        if !is_wanted || finding.baseline || !first && self.generated.hiding(finding).is_some() {
            return None;
        }
        entry_for(finding).filter(|entry| self.generated.parse("", entry).is_ok())
    }
}

pub(super) fn quote_source(stack: &mut [Frame], sources: &mut Sources) {
    if let Some(frame) = site_index(stack).map(|index| &mut stack[index])
        && frame.source.is_none()
    {
        frame.source = sources.line(frame).map(|line| line.text);
    }
}
