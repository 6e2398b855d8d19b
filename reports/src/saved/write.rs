//! Writes a merged report to the outputs that the user asked for.

use std::io::{self, IsTerminal, Write};

use super::Report;
use crate::destination::descriptor_named_by;
use crate::output::{Put, gathered, until_failure};
use crate::outputs::Outputs;
use crate::parallel::Cores;
use crate::suppressions::entry_for;
use crate::{Error, Finding, Generate, Options, Sink, TextFormat, files, json};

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
        let mut errors = self.write_files(&mut outputs, &sink);
        let text = |put: Put| {
            if list_threads {
                put(&self.list_threads());
            } else {
                self.write_text(format, options.generate == Generate::InText, put);
            }
        };
        if options.log_file.is_some() {
            errors.extend(outputs.text.close_with(Some(&sink), text).err());
        } else {
            let terminal: &mut dyn Write =
                if stdout_is_taken { &mut io::stderr() } else { &mut io::stdout() };
            let failure = until_failure(|piece| terminal.write_all(piece.as_bytes()), text).err();
            errors.extend(failure.map(|error| format!("cannot write the text: {}", files::reason(&error))));
        }
        Ok(errors)
    }

    fn write_files(&self, outputs: &mut Outputs, sink: &Sink) -> Vec<String> {
        let mut errors = outputs.write_documents(self, Cores::All, Some(sink));
        if let Some(json) = &mut outputs.json {
            errors.extend(json.close_with(Some(sink), |put| self.write_json(put)).err());
        }
        if let Some(file) = &mut outputs.suppressions {
            let entries: String = self.new_findings().filter_map(entry_for).collect();
            errors.extend(file.close(&entries, Some(sink)).err());
        }
        errors
    }

    /// The new findings, perhaps each with a suppression, then the crashes, the snapshots and the summary.
    pub fn to_text(&self, format: TextFormat, with_suppressions: bool) -> String {
        gathered(|put| self.write_text(format, with_suppressions, put))
    }

    fn write_text(&self, format: TextFormat, with_suppressions: bool, put: Put) {
        let entry =
            |finding: &Finding| with_suppressions.then(|| entry_for(finding)).flatten().unwrap_or_default();
        let new: Vec<_> = self.new_findings().collect();
        write_each(&new, |finding| format.finding(finding, true) + &entry(finding), put);
        write_each(&self.crashes, |crash| format.crash(crash, true), put);
        write_each(&self.snapshots, |snapshot| format.snapshot(snapshot, true), put);
        put(&format.summary(&self.summary));
    }

    pub fn to_json(&self) -> String {
        gathered(|put| self.write_json(put))
    }

    fn write_json(&self, put: Put) {
        put(&json::line("version", &self.header));
        write_each(&self.findings, |finding| json::line("finding", finding), put);
        write_each(&self.occurrences, |finding| json::line("occurrence", finding), put);
        write_each(&self.crashes, |crash| json::line("crash", crash), put);
        write_each(&self.snapshots, |snapshot| json::line("snapshot", snapshot), put);
        put(&json::line("summary", &self.summary));
    }
}

fn write_each<T: Sync>(items: &[T], render: impl Fn(&T) -> String + Sync, put: Put) {
    Cores::All.in_shares(items, |share| share.iter().map(&render).collect::<String>(), |text| put(&text));
}
