//! The shared unwinder's set-up hides no race. A linked one does, so these are not among the verdicts.

#[expect(dead_code, reason = "these tests need only some of it")]
mod support;

use std::process::Command;

use support::compile::compile;
use support::findings::records;
use support::run::Scratch;
use support::{UNSNARL, in_repository};

#[test]
fn unwinding_orders_nothing() {
    let program = compile("c++", &in_repository("tests/programs/unwinds.cpp"), &["-g", "-pthread"]);
    let program = program.unwrap_or_else(|problem| panic!("{problem}"));
    for way in ["throw", "backtrace"] {
        let scratch = Scratch::new();
        let output = scratch.run(Command::new(UNSNARL).args(["--json", "out.json"]).arg(&program).arg(way));
        let races = records(&scratch.read("work/out.json"));
        let names: Vec<_> = races.iter().map(|race| &race["memory"]["name"]).collect();
        assert_eq!(names, ["shared"], "{way}: {output:#?}");
    }
}
