//! A block operation that races on many fields makes one report.

#[expect(dead_code, reason = "these tests need only some of it")]
mod support;

use std::process::Command;

use support::compile::compile;
use support::findings::records;
use support::run::Scratch;
use support::{UNSNARL, in_repository};

#[test]
fn a_block_copy_is_reported_once_for_each_kind_of_thread() {
    let program = compile("cc", &in_repository("tests/programs/block_copy.c"), &["-g", "-pthread"]);
    let program = program.unwrap_or_else(|problem| panic!("{problem}"));
    let scratch = Scratch::new();
    let output = scratch.run(Command::new(UNSNARL).args(["--json", "out.json"]).arg(program));
    let races = records(&scratch.read("work/out.json"));
    let events = races.iter().flat_map(|race| race["events"].as_array().unwrap());
    let mut starts: Vec<_> =
        events.map(|event| event["thread"]["start_function"].as_str().unwrap()).collect();
    starts.sort();
    assert_eq!(starts, ["fill", "main", "main", "meddle"], "{output:#?}");
}
