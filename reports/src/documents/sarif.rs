//! SARIF 2.1.0, as code scanning wants it: rules with help, paths relative to the repository, a location
//! for every result, and our identifier as its fingerprint.
//!
//! Invariant: only findings are results. Crashes, snapshots and doubts about the run are notifications.

use std::collections::{BTreeMap, HashMap};
use std::path::{Component, Path, PathBuf};
use std::rc::Rc;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;
use serde_json::{Value, json};

use super::card::{Card, Step};
use crate::escape::printable;
use crate::frame::site;
use crate::output::Put;
use crate::parallel::Cores;
use crate::text::wording;
use crate::{CauseId, Finding, Frame, Kind, Report};

const SCHEMA: &str =
    "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json";
const SOURCE_ROOT: &str = "SRCROOT";
const NOT_IN_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');

pub(super) fn write<'a>(report: &'a Report, source_root: &str, cores: Cores, put: Put) {
    let has_baseline = report.findings.iter().any(|finding| finding.baseline);
    let writer = || Writer { has_baseline, root: normal(source_root.as_ref()), artifacts: HashMap::new() };
    let run = run_without_results(report, writer());
    let members = &run[1..run.len() - 1];
    put(&format!("{{\"$schema\":\"{SCHEMA}\",\"version\":\"2.1.0\",\"runs\":[{{{members},\n\"results\":[\n"));
    let results = |share: &[(&'a Finding, u64)]| {
        let mut writer = writer();
        let result = |&(finding, count)| {
            crate::json::encode(&writer.result(finding, &Card::of_finding(finding, count)))
        };
        share.iter().map(result).collect::<Vec<_>>().join(",\n")
    };
    let mut separator = "";
    cores.in_shares(&Card::findings(report), results, |text| {
        put(std::mem::replace(&mut separator, ",\n"));
        put(&text);
    });
    put("\n]}]}\n");
}

fn run_without_results<'a>(report: &'a Report, mut writer: Writer<'a>) -> String {
    let (mut rules, mut notifications) = (BTreeMap::new(), Vec::new());
    for finding in &report.findings {
        rules.entry(rule_id(finding)).or_insert_with_key(|id| rule(id, finding));
    }
    for card in Card::others(report) {
        let locations: Vec<_> = card.steps.iter().map(|step| writer.step(step, &card)).collect();
        let stacks: Vec<_> = card.steps.iter().map(|step| writer.stack(step, &card)).collect();
        notifications.push(json!({
            "level": "warning", "message": message(&card.headline), "locations": locations,
            "properties": {"kind": card.tag, "pid": card.pid, "stacks": stacks},
        }));
    }
    let doubts = report.summary.doubts();
    let note = |level, text: &str| json!({"level": level, "message": message(text)});
    notifications.extend(doubts.iter().map(|doubt| note("error", doubt)));
    notifications.extend(report.summary.remarks().iter().map(|remark| note("note", remark)));
    let root = format!("file://{}/", encoded(&writer.root).trim_end_matches('/'));
    crate::json::encode(&json!({
        "tool": {"driver": {
            "name": "unsnarl", "semanticVersion": env!("CARGO_PKG_VERSION"), "rules": rules.values().collect::<Vec<_>>(),
        }},
        "originalUriBaseIds": {SOURCE_ROOT: {"uri": root}},
        "invocations": [{"executionSuccessful": doubts.is_empty(), "toolExecutionNotifications": notifications}],
    }))
}

fn rule_id(finding: &Finding) -> String {
    match finding.misuse {
        Some(class) => format!("{}/{}", finding.kind.name(), class.name()),
        None => finding.kind.name().to_owned(),
    }
}

fn rule(id: &str, finding: &Finding) -> Value {
    let (description, help) = match finding.kind {
        Kind::DataRace => (
            "Two threads access the same memory, at least one writes, and nothing orders them.",
            "Hold one lock for both accesses, make both atomic, or order them, as by joining the thread.",
        ),
        Kind::UseAfterFree => (
            "A thread uses a heap block that is freed, or that nothing stops another thread from freeing first.",
            "Free the block only after every thread that uses it is known to have finished with it.",
        ),
        Kind::LockOrder => (
            "Locks are taken in orders that form a cycle, so the threads can deadlock.",
            "Take the locks in one order everywhere.",
        ),
        Kind::Deadlock => (
            "Threads wait for each other, and none can go on.",
            "Follow each wait to the thread that could end it, and break the cycle.",
        ),
        Kind::Misuse | Kind::Unknown => (
            "A call breaks the contract of the threading library.",
            "The first location is the call, and the others are the events that made it wrong.",
        ),
    };
    let title = finding.misuse.map_or(wording::kind_nouns(finding.kind).0, |class| class.headline());
    json!({
        "id": id, "shortDescription": {"text": title}, "fullDescription": {"text": description},
        "help": {"text": help}, "defaultConfiguration": {"level": "error"},
        "properties": {"tags": ["concurrency", "correctness"], "precision": "high"},
    })
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Alert {
    rule_id: String,
    level: &'static str,
    message: Message,
    locations: [Location; 1],
    related_locations: Vec<Location>,
    stacks: Vec<Stack>,
    partial_fingerprints: BTreeMap<&'static str, CauseId>,
    occurrence_count: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    baseline_state: Option<&'static str>,
}

#[derive(Serialize)]
struct Message {
    text: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Location {
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<usize>,
    physical_location: Place,
    #[serde(skip_serializing_if = "Option::is_none")]
    message: Option<Message>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Place {
    artifact_location: Artifact,
    #[serde(skip_serializing_if = "Option::is_none")]
    region: Option<Region>,
}

#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
struct Artifact {
    uri: Rc<str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    uri_base_id: Option<&'static str>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Region {
    start_line: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    start_column: Option<usize>,
}

#[derive(Serialize)]
struct Stack {
    message: Message,
    frames: Vec<StackFrame>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct StackFrame {
    location: Location,
    thread_id: u32,
}

struct Writer<'a> {
    root: PathBuf,
    /// If one result has a state, all must.
    has_baseline: bool,
    artifacts: HashMap<&'a str, Artifact>,
}

impl<'a> Writer<'a> {
    fn result(&mut self, finding: &Finding, card: &Card<'a>) -> Alert {
        let mut related: Vec<_> = card.steps.iter().map(|step| self.step(step, card)).collect();
        let notes = card.steps.iter().flat_map(Step::holdings).chain(card.origins());
        for note in notes.collect::<Vec<_>>().iter().chain(&card.notes).filter(|note| !note.stack.is_empty())
        {
            related.push(self.location(site(note.stack), Some(&note.text), card));
        }
        // The schema wants them all different, as a line that races with itself might not be.
        (1..).zip(&mut related).for_each(|(id, location)| location.id = Some(id));
        // An alert is shown only on a file of the repository, so such a side of a race comes first.
        let sites: Vec<_> = card.steps.iter().filter_map(|step| site(step.stack)).collect();
        let is_ours = |frame: &&'a Frame| {
            frame.position().is_some_and(|(file, _)| self.artifact(file).uri_base_id.is_some())
        };
        let primary = sites.iter().copied().find(is_ours).or(sites.first().copied());
        let sentences =
            [&card.headline].into_iter().chain(card.notes.iter().map(|note| &note.text)).chain(&card.hints);
        Alert {
            rule_id: rule_id(finding),
            level: if finding.baseline { "warning" } else { "error" },
            message: Message {
                text: sentences.map(|text| message(text).text + ".").collect::<Vec<_>>().join("\n"),
            },
            locations: [self.location(primary, None, card)],
            related_locations: related,
            stacks: card
                .steps
                .iter()
                .enumerate()
                .map(|(index, step)| self.numbered_stack(index, step, card))
                .collect(),
            partial_fingerprints: [("unsnarlCause/v1", finding.id)].into(),
            occurrence_count: card.count.max(1),
            baseline_state: finding.baseline.then_some("unchanged").or(self.has_baseline.then_some("new")),
        }
    }

    fn step(&mut self, step: &Step<'a>, card: &Card<'a>) -> Location {
        self.location(site(step.stack), Some(&step.label), card)
    }

    /// Stacks must all differ too.
    fn numbered_stack(&mut self, index: usize, step: &Step<'a>, card: &Card<'a>) -> Stack {
        Stack { message: message(&format!("{}: {}", index + 1, step.label)), ..self.stack(step, card) }
    }

    fn stack(&mut self, step: &Step<'a>, card: &Card<'a>) -> Stack {
        let frames = step.stack.iter().map(|frame| StackFrame {
            location: self.location(Some(frame), frame.function.as_deref(), card),
            thread_id: step.thread.id,
        });
        Stack { message: message(&step.label), frames: frames.collect() }
    }

    /// Without a source file it is the module, and without that the program.
    fn location(&mut self, frame: Option<&'a Frame>, text: Option<&str>, card: &Card<'a>) -> Location {
        let position = frame.and_then(Frame::position);
        let binary = || frame.and_then(|frame| frame.module.as_ref()).or(card.process.command.first());
        let path = position.map(|(file, _)| file).or_else(|| binary().map(String::as_str));
        let mut artifact_location = self.artifact(path.filter(|path| !path.is_empty()).unwrap_or("unknown"));
        // The C library's sources have relative names too, and are not in the repository.
        artifact_location.uri_base_id.take_if(|_| frame.is_some_and(|frame| frame.runtime));
        let region =
            position.map(|(_, start_line)| Region { start_line, start_column: frame.and_then(column) });
        Location {
            id: None,
            physical_location: Place { artifact_location, region },
            message: text.map(message),
        }
    }

    fn artifact(&mut self, path: &'a str) -> Artifact {
        let make = || {
            let path = normal(path.as_ref());
            match path.strip_prefix(&self.root).ok().or(path.is_relative().then_some(&path)) {
                Some(relative) => Artifact { uri: encoded(relative).into(), uri_base_id: Some(SOURCE_ROOT) },
                None => Artifact { uri: format!("file://{}", encoded(&path)).into(), uri_base_id: None },
            }
        };
        self.artifacts.entry(path).or_insert_with(make).clone()
    }
}

/// SARIF counts UTF-16 units where debug information counts bytes, so the line's text is needed.
fn column(frame: &Frame) -> Option<usize> {
    let before = frame.source.as_deref()?.get(..frame.column?.checked_sub(1)? as usize)?;
    Some(before.encode_utf16().count() + 1)
}

/// Braces would be read as placeholders, and `[text](target)` as a link.
fn message(text: &str) -> Message {
    let mut text = printable(text);
    if text.contains(['{', '}']) {
        text = text.replace('{', "{{").replace('}', "}}");
    }
    if text.contains("](") {
        text = text.replace('\\', "\\\\").replace('[', "\\[").replace(']', "\\]");
    }
    Message { text }
}

fn encoded(path: &Path) -> String {
    utf8_percent_encode(&path.to_string_lossy(), NOT_IN_PATH).to_string()
}

/// Resolves `.` and `..` by the text alone, as in the `build/../src/a.c` of a build outside the tree.
fn normal(path: &Path) -> PathBuf {
    let mut normal = PathBuf::new();
    for part in path.components() {
        match part {
            Component::CurDir => {}
            Component::ParentDir if normal.file_name().is_some() => _ = normal.pop(),
            part => normal.push(part),
        }
    }
    normal
}
