//! The findings in a `--json` file, read as a user's script would: by the documented fields alone.

use std::collections::BTreeSet;
use std::path::Path;

use serde::Deserialize;
use serde_json::Value;

#[derive(Debug, Deserialize)]
pub struct Finding {
    pub kind: String,
    pub events: Vec<Event>,
}

#[derive(Debug, Deserialize)]
pub struct Event {
    stack: Option<Vec<Frame>>,
}

#[derive(Debug, Deserialize)]
struct Frame {
    file: Option<String>,
    line: Option<usize>,
}

impl Finding {
    /// The lines of `source` that any of its stacks name.
    pub fn lines_in(&self, source: &Path) -> BTreeSet<usize> {
        let frames = self.events.iter().flat_map(|event| event.stack.iter().flatten());
        let in_source = |file: &String| Path::new(file).file_name() == source.file_name();
        frames
            .filter(|frame| frame.file.as_ref().is_some_and(in_source))
            .filter_map(|frame| frame.line)
            .collect()
    }
}

/// The lines whose `type` is `finding`. Every line must be JSON.
pub fn records(json_lines: &str) -> Vec<Value> {
    let parse = |line| serde_json::from_str(line).unwrap_or_else(|error| panic!("{error} in {line}"));
    json_lines.lines().map(parse).filter(|record: &Value| record["type"] == "finding").collect()
}

pub fn findings(json_lines: &str) -> Vec<Finding> {
    let parse = |record| Finding::deserialize(record).unwrap_or_else(|error| panic!("{error} in {record}"));
    records(json_lines).iter().map(parse).collect()
}

/// The numbers of the lines that end in `// HERE`.
pub fn marked_lines(text: &str) -> BTreeSet<usize> {
    (1..).zip(text.lines()).filter(|(_, line)| line.ends_with("// HERE")).map(|(number, _)| number).collect()
}
