//! Building the programs of `tests/programs`, and running unsnarl on them.

use std::process::Command;

use crate::support::compile::compile;
use crate::support::run::{Output, Scratch};
use crate::support::{UNSNARL, in_repository};

pub fn build(source: &str) -> String {
    let compiler = if source.ends_with(".cpp") { "c++" } else { "cc" };
    let program = compile(compiler, &in_repository(source), &["-g", "-pthread"]);
    program.unwrap_or_else(|problem| panic!("{source}: {problem}")).display().to_string()
}

/// Takes `racy` or `clean`, and a status to end with.
pub fn ends() -> String {
    build("tests/programs/ends.c")
}

pub fn unsnarl(scratch: &Scratch, arguments: &[&str]) -> Output {
    scratch.run(Command::new(UNSNARL).args(arguments))
}
