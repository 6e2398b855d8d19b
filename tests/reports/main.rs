//! Reports as users meet them: saved, merged, compared with a baseline, suppressed, and in Valgrind's manner.

mod baseline;
mod gate;
mod habits;
mod merging;
#[path = "../support/programs.rs"]
mod programs;
mod stand_in;
#[allow(dead_code, reason = "these tests read no marked lines")]
#[path = "../support/mod.rs"]
mod support;
mod suppressions;

use std::fs;

use serde_json::Value;

use programs::{build, unsnarl};
use support::run::{Output, Scratch, Status};

/// Runs unsnarl, and checks its status.
#[track_caller]
fn expect(status: i32, scratch: &Scratch, arguments: &[&str]) -> Output {
    let output = unsnarl(scratch, arguments);
    assert_eq!(output.status, Status::Exit(status), "{arguments:?}\n{}{}", output.stdout, output.stderr);
    output
}

#[track_caller]
fn assert_has(text: &str, wanted: &str) {
    assert!(text.contains(wanted), "no {wanted:?} in:\n{text}");
}

fn write(scratch: &Scratch, name: &str, content: impl AsRef<[u8]>) {
    fs::write(scratch.path("work").join(name), content).unwrap();
}

fn read(scratch: &Scratch, name: &str) -> String {
    scratch.read(&format!("work/{name}"))
}

/// The last line of a `--json` file.
fn summary(scratch: &Scratch, name: &str) -> Value {
    serde_json::from_str(read(scratch, name).lines().last().unwrap()).unwrap()
}

/// The sorted identifiers of a `--json` file's findings.
fn ids(scratch: &Scratch, name: &str) -> Vec<String> {
    let mut ids: Vec<_> = support::findings::records(&read(scratch, name))
        .iter()
        .map(|finding| finding["id"].to_string())
        .collect();
    ids.sort();
    ids
}

fn two_races() -> String {
    build("tests/programs/two_races.c")
}

fn every_kind() -> String {
    build("tests/programs/every_kind.c")
}

fn one_cause() -> String {
    build("tests/programs/one_cause.c")
}
