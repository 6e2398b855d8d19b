//! What one process knows of the run, and how its output reaches the user.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::io::ErrorKind;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::destination::{Channel, Destination};
use crate::ledger::Ledger;
use crate::outputs::Outputs;
use crate::parallel::Cores;
use crate::source::Sources;
use crate::suppressions::Suppressions;
use crate::tally::Record;
use crate::variety::Variety;
use crate::{
    CauseId, Filter, Limit, Line, Outcome, Process, Report, Rules, Sink, Summary, TextFormat, ValgrindManners,
};

/// What the outermost process decides for the whole run.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Run {
    /// The outermost process. A child forgets it, since it may get the same number in a new namespace.
    pub outermost: Option<u32>,
    pub outputs: Outputs,
    pub format: TextFormat,
    pub summarise_clean_run: bool,
    pub suppressions_in_text: bool,
    pub exit_on_first_error: bool,
    pub valgrind: Option<ValgrindManners>,
    pub filter: Filter,
    /// Larger ones are in the spool.
    pub small_rules: Option<Arc<Rules>>,
    pub spool_folders: Vec<OsString>,
}

pub(super) struct State {
    pub run: Run,
    pub process: Process,
    pub sink: Option<Sink>,
    pub ledger: Ledger,
    pub sources: Sources,
    /// After an `exec`, large ones are fetched when first needed.
    pub rules: Option<Arc<Rules>>,
    pub variety: Variety,
    /// The entries that `--gen-suppressions` has written.
    pub generated: Suppressions,
    pub errors: u64,
    pub started: bool,
    /// The causes that this process has recorded, each with the repeats that it has not.
    pub repeats: HashMap<CauseId, u64>,
    pub hidden: HashSet<CauseId>,
    /// The limits that this process has recorded, and the counts that it has not.
    pub limits: Vec<Limit>,
    pub unrecorded_limits: Vec<Limit>,
    /// A finding of this child is in no file, and depends on the outermost process to be seen.
    pub only_relayed: bool,
    /// With the pid that finished, since a `vfork` child finishes in its parent's memory.
    pub outcome: Option<(u32, Outcome)>,
}

impl State {
    pub fn new(run: Run, process: Process, sink: Option<Sink>, ledger: Ledger) -> Self {
        Self {
            rules: run.small_rules.clone(),
            variety: Variety::default(),
            generated: Suppressions::default(),
            errors: 0,
            started: true,
            run,
            process,
            sink,
            ledger,
            sources: Sources::default(),
            repeats: HashMap::new(),
            hidden: HashSet::new(),
            limits: Vec::new(),
            unrecorded_limits: Vec::new(),
            only_relayed: false,
            outcome: None,
        }
    }

    pub fn is_outermost(&self) -> bool {
        self.run.outermost == Some(std::process::id())
    }

    pub fn create_spool(&mut self) {
        self.ledger.create_spool(&self.run.spool_folders);
    }

    /// Writes something that is not a finding.
    pub fn announce(&mut self, line: &Line, text: String, by_signal: bool) {
        self.collect();
        self.save(line);
        // Test suites crash and kill children on purpose, and then compare standard error.
        if !by_signal || self.is_outermost() || !self.text_is_on_standard_error() {
            self.print(text);
        }
        let _ = self.ledger.flush();
    }

    fn text_is_on_standard_error(&self) -> bool {
        self.run.outputs.text.destination == Destination::StandardError
    }

    /// Whether any output is made from lines of JSON.
    pub fn saves(&self) -> bool {
        self.run.outputs.json.is_some() || self.run.outputs.has_documents()
    }

    pub fn save(&mut self, line: &Line) -> bool {
        let json = line.to_json();
        self.keep(&json);
        self.deliver(Channel::Json, json)
    }

    pub fn keep(&mut self, json: &str) {
        if self.run.outputs.has_documents() {
            self.ledger.post(Record::Kept(json.to_owned()));
        }
    }

    pub fn print(&mut self, text: String) -> bool {
        let text = self.run.valgrind.as_ref().map(|manners| manners.prefixed(&text)).unwrap_or(text);
        self.deliver(Channel::Text, text)
    }

    /// Returns false if there is no such output, or if the text was left to the outermost process.
    pub fn deliver(&mut self, channel: Channel, text: String) -> bool {
        let outermost = self.is_outermost();
        let Some(output) = self.run.outputs.of(channel) else { return false };
        if outermost {
            if let Err(error) = output.write(&text, self.sink.as_ref()) {
                self.ledger.post(Record::WriteError(error));
            }
            return true;
        }
        let written = output.destination.is_shared() && output.destination.write(&text, None).is_ok();
        if !written {
            self.ledger.post(Record::Relay(channel, text));
        }
        written
    }

    /// In the outermost process, writes what children have relayed.
    pub fn collect(&mut self) {
        if self.is_outermost() {
            // What cannot be read now is read, or counted as lost, at the end.
            let _ = self.ledger.catch_up();
            for (channel, text) in self.ledger.take_relays() {
                self.deliver(channel, text);
            }
        }
    }

    pub fn record_counts(&mut self) {
        for (&id, count) in self.repeats.iter_mut().filter(|(_, count)| **count > 0) {
            self.ledger.post(Record::Repeated(id, std::mem::take(count)));
        }
        self.unrecorded_limits.drain(..).for_each(|limit| self.ledger.post(Record::Limit(limit)));
    }

    pub fn finish_child(&mut self) -> Outcome {
        let write_failed = match self.ledger.flush() {
            Ok(()) => false,
            // A daemon has outlived the run. Nothing counts its findings, but a file may hold them.
            Err(error) if error.kind() == ErrorKind::NotFound => self.only_relayed,
            Err(_) => {
                let unsent = |record: &Record| {
                    matches!(record, Record::Found(_) | Record::Relay(..) | Record::WriteError(_))
                };
                self.ledger.backlog().iter().any(unsent)
            }
        };
        Outcome { write_failed, ..Outcome::default() }
    }

    pub fn finish_run(&mut self) -> Outcome {
        self.ledger.close();
        self.collect();
        let mut total = self.ledger.total();
        let mut report = Report::default();
        total.kept.drain(..).flat_map(|line| Line::from_json(&line)).for_each(|line| report.add(line));
        report.summary = total.into_summary();
        let (outputs, sink) = (&mut self.run.outputs, self.sink.as_ref());
        let mut errors = outputs.write_documents(&report, Cores::One, sink);
        errors.extend(outputs.suppressions.as_mut().and_then(|file| file.close("", sink).err()));
        let mut summary = report.summary;
        errors.into_iter().for_each(|error| summary.add_write_error(error));
        if let Some(json) = &mut outputs.json
            && let Err(error) = json.close(&Line::Summary(summary.clone()).to_json(), sink)
        {
            summary.add_write_error(error);
        }
        let text = self.closing(&summary);
        if let Err(error) = self.run.outputs.text.close(&text, self.sink.as_ref()) {
            summary.add_write_error(error);
        }
        let write_failed = summary.has_failures();
        // A failing status needs its reason where the user will see it, and the log may be what failed.
        if write_failed && !self.text_is_on_standard_error() {
            let _ = Destination::StandardError.write(&self.closing(&summary), self.sink.as_ref());
        }
        Outcome { findings: summary.findings, write_failed, overrides_failure: self.run.valgrind.is_some() }
    }

    /// The summary as text, if the user is to have one.
    fn closing(&self, summary: &Summary) -> String {
        // Why the program did not start is on standard error already.
        let is_news = self.started || !self.text_is_on_standard_error();
        if !(self.run.summarise_clean_run && is_news || summary.findings > 0 || summary.has_failures()) {
            return String::new();
        }
        let text = self.run.format.summary(summary);
        match &self.run.valgrind {
            Some(manners) => manners.prefixed(&manners.closing(text, summary)),
            None => text,
        }
    }
}
