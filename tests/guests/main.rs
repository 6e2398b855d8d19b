//! One test for each program under `tests/verdicts` and `tests/transparency`; see `tests/README.md`.
//!
//! Invariant: nothing is retried, and nothing is skipped without a reason.

mod case;
#[path = "../support/mod.rs"]
mod support;
mod transparency;
mod verdict;

use std::path::PathBuf;
use std::process::ExitCode;

use libtest_mimic::{Arguments, Completion, Trial};

use case::Case;
use support::{Problem, entries, in_repository};

fn main() -> ExitCode {
    let groups = entries(&in_repository("tests/verdicts")).into_iter().filter(|path| path.is_dir());
    let mut trials: Vec<_> = groups.flat_map(|group| trials_in(group, verdict::check)).collect();
    trials.extend(trials_in(in_repository("tests/transparency"), transparency::check));
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}

type Check = fn(&Case) -> Result<Completion, Problem>;

fn trials_in(folder: PathBuf, check: Check) -> impl Iterator<Item = Trial> {
    entries(&folder).into_iter().filter_map(Case::at).map(move |case| {
        Trial::ignorable_test(case.name(), move || match check(&case) {
            // CI installs everything, so there a missing package must not pass for a passing test.
            Err(Problem::Missing(reason)) if !in_ci() => Ok(Completion::ignored_with(reason)),
            result => Ok(result?),
        })
    })
}

fn in_ci() -> bool {
    std::env::var("CI").is_ok_and(|value| value == "true")
}
