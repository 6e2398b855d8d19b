//! unsnarl with other people's software: the test harnesses that run it, and the readers of its formats.
//!
//! Invariant: a test is ignored only if its software is missing, and never once `.ci/tools` has installed it.

mod harnesses;
#[path = "../support/programs.rs"]
mod programs;
mod readers;
#[allow(dead_code, reason = "these tests read no findings")]
#[path = "../support/mod.rs"]
mod support;

use std::process::{Command, ExitCode};

use libtest_mimic::{Arguments, Completion, Trial};

use support::run::{Output, Scratch, Status};
use support::{UNSNARL, in_repository};

/// A name, a shell command that succeeds if the software is installed, and the test.
const TESTS: &[(&str, &str, fn())] = &[
    ("ctest_memcheck", "ctest --version", harnesses::ctest),
    ("meson_wrapper", "meson --version && ninja --version", harnesses::meson),
    ("cargo_test", "cargo --version", harnesses::cargo_test),
    ("cargo_nextest", "cargo nextest --version", harnesses::nextest),
    ("sarif_is_valid", r#"command -v check-jsonschema && test -f "$SARIF_SCHEMA""#, readers::sarif_is_valid),
    (
        "xml_is_shaped_like_helgrinds",
        "valgrind --version && python3 -V",
        readers::xml_is_shaped_like_helgrinds,
    ),
    ("xml_is_read_by_valgrind_ci", "command -v valgrind-ci", readers::xml_is_read_by_valgrind_ci),
    ("page_works_in_a_browser", "command -v chromium", readers::page_works_in_a_browser),
];

fn main() -> ExitCode {
    let is_required = std::env::var("UNSNARL_TEST_TOOLS").is_ok_and(|value| value == "required");
    let trial = |&(name, probe, test): &'static (&str, &str, fn())| {
        Trial::ignorable_test(name, move || {
            if !is_required && shell(&Scratch::new(), probe).status != Status::Exit(0) {
                return Ok(Completion::ignored_with(format!("`{probe}` fails")));
            }
            test();
            Ok(Completion::Completed)
        })
    };
    libtest_mimic::run(&Arguments::from_args(), TESTS.iter().map(trial).collect()).exit_code()
}

/// Runs a recipe as a user would type it, with `unsnarl` on the path and this folder as `$TESTS`.
fn shell(scratch: &Scratch, script: &str) -> Output {
    let script = format!(r#"PATH=$(dirname "$0"):$PATH; {script}"#);
    scratch.run(Command::new("sh").args(["-ec", &script, UNSNARL]).env("TESTS", in_repository("tests/tools")))
}

/// Returns both outputs as one text.
#[track_caller]
fn expect(succeeds: bool, scratch: &Scratch, script: &str) -> String {
    let Output { status, stdout, stderr } = shell(scratch, script);
    assert!(
        matches!(status, Status::Exit(code) if (code == 0) == succeeds),
        "{script}: {status:?}\n{stdout}{stderr}"
    );
    stdout + &stderr
}
