//! The list of the threads that findings involve, from which to choose a filter.

use std::collections::{BTreeMap, BTreeSet};

use super::Report;
use crate::escape::printable;

impl Report {
    /// A table with a row for each thread of each command.
    pub fn list_threads(&self) -> String {
        let mut threads: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
        for finding in self.findings.iter().chain(&self.occurrences) {
            for thread in finding.events.iter().map(|event| &event.thread) {
                let key = (finding.process.short_command(), thread.id, &thread.name, &thread.start_function);
                threads.entry(key).or_default().insert(finding.id);
            }
        }
        let cell =
            |text: &Option<String>| printable(text.as_deref().filter(|text| !text.is_empty()).unwrap_or("-"));
        let heading = ["THREAD", "FINDINGS", "NAME", "START FUNCTION", "COMMAND"].map(str::to_owned);
        let rows = threads.into_iter().map(|((command, id, name, start), causes)| {
            [id.to_string(), causes.len().to_string(), cell(name), cell(start), cell(&Some(command))]
        });
        let rows: Vec<_> = [heading].into_iter().chain(rows).collect();
        // One C++ name of a thousand characters must not widen every row.
        let width =
            |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0).min(40);
        let [a, b, c, d] = [0, 1, 2, 3].map(width);
        let line = |[id, count, name, start, command]: &[String; 5]| {
            format!("{id:>a$}  {count:>b$}  {name:c$}  {start:d$}  {command}\n")
        };
        rows.iter().map(line).collect()
    }
}
