//! Writes a merged report to the outputs that the user asked for.

use std::io::{self, IsTerminal, Write};

use super::{Report, parallel};
use crate::destination::descriptor_named_by;
use crate::outputs::Outputs;
use crate::suppressions::entry_for;
use crate::{Error, Finding, Generate, Line, Options, Sink, TextFormat, files};

impl Report {
    /// The text, or the list of threads in its place, goes to standard output unless that is taken.
    /// Fails if an output cannot be created, and otherwise returns why any is incomplete.
    pub fn write(&self, options: &Options, list_threads: bool) -> Result<Vec<String>, Error> {
        let mut outputs = Outputs::prepare(options)?;
        let sink = Sink::new(false, |bytes| io::stderr().write_all(bytes));
        let stdout_is_taken = options.files().any(|path| descriptor_named_by(path) == Some(1));
        let on_terminal =
            if stdout_is_taken { io::stderr().is_terminal() } else { io::stdout().is_terminal() };
        let format = TextFormat::of(options, on_terminal && options.log_file.is_none());
        let (text, mut errors) = parallel::both(
            || {
                if list_threads {
                    self.list_threads()
                } else {
                    self.to_text(format, options.generate == Generate::InText)
                }
            },
            || self.write_files(&mut outputs, &sink),
        );
        if options.log_file.is_some() {
            errors.extend(outputs.text.close(&text, Some(&sink)).err());
        } else {
            let terminal: &mut dyn Write =
                if stdout_is_taken { &mut io::stderr() } else { &mut io::stdout() };
            let failure = terminal.write_all(text.as_bytes()).err();
            errors.extend(failure.map(|error| format!("cannot write the text: {}", files::reason(&error))));
        }
        Ok(errors)
    }

    fn write_files(&self, outputs: &mut Outputs, sink: &Sink) -> Vec<String> {
        let mut errors = outputs.write_documents(self, Some(sink));
        if let Some(json) = &mut outputs.json {
            errors.extend(json.close(&self.to_json(), Some(sink)).err());
        }
        if let Some(file) = &mut outputs.suppressions {
            let entries: String = self.new_findings().filter_map(entry_for).collect();
            errors.extend(file.close(&entries, Some(sink)).err());
        }
        errors
    }

    /// The new findings, perhaps each with a suppression, then the crashes, the snapshots and the summary.
    pub fn to_text(&self, format: TextFormat, with_suppressions: bool) -> String {
        let entry =
            |finding: &Finding| with_suppressions.then(|| entry_for(finding)).flatten().unwrap_or_default();
        let new: Vec<_> = self.new_findings().collect();
        let findings = parallel::map(&new, |finding| format.finding(finding, true) + &entry(finding));
        let crashes = self.crashes.iter().map(|crash| format.crash(crash, true));
        let snapshots = self.snapshots.iter().map(|snapshot| format.snapshot(snapshot, true));
        findings.into_iter().chain(crashes).chain(snapshots).chain([format.summary(&self.summary)]).collect()
    }

    pub fn to_json(&self) -> String {
        fn lines<T: Clone + Sync>(items: &[T], line: fn(T) -> Line) -> Vec<String> {
            parallel::map(items, |item| line(item.clone()).to_json())
        }
        let parts = [
            vec![Line::Version(self.header.clone()).to_json()],
            lines(&self.findings, Line::Finding),
            lines(&self.occurrences, Line::Occurrence),
            lines(&self.crashes, Line::Crash),
            lines(&self.snapshots, Line::Snapshot),
            vec![Line::Summary(self.summary.clone()).to_json()],
        ];
        parts.into_iter().flatten().collect()
    }
}
