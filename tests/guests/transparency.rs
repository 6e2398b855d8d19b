//! A program must print the same and end the same under unsnarl as it does natively.

use std::path::Path;
use std::process::Command;

use libtest_mimic::Completion;

use crate::case::{Case, Language};
use crate::support::compile::compile;
use crate::support::run::{Output, Scratch, Status};
use crate::support::{Problem, UNSNARL};

/// How a program says that it cannot run here. Only the native run may say so.
const UNSUPPORTED: Status = Status::Exit(77);

pub fn check(case: &Case) -> Result<Completion, Problem> {
    match check_build(case, &[], &["fair"])? {
        // No access is checked until a second thread has started.
        Completion::Completed => check_build(case, &["-DTHREAD_FIRST"], &["fair", "parallel"]),
        ignored => Ok(ignored),
    }
}

fn check_build(case: &Case, defines: &[&str], schedules: &[&str]) -> Result<Completion, Problem> {
    let default_compiler = if matches!(case.language, Language::Cpp) { "g++" } else { "gcc" };
    let flags: Vec<_> = ["-O2", "-g", "-Wall", "-pthread"].into_iter().chain(case.words("flags")).collect();
    let program =
        compile(case.header("cc").unwrap_or(default_compiler), &case.path, &[&flags, defines].concat())?;

    let native = Scratch::new().run(&mut Command::new(&program));
    if native.status == UNSUPPORTED {
        return Ok(Completion::ignored_with("the CPU or the kernel lacks a feature"));
    }
    let is_wrong = native.stdout.is_empty() || native.stdout.lines().any(|line| line.starts_with("WRONG"));
    if is_wrong || native.status != expected_status(case)? {
        return Err(Problem::Failed(format!("broken natively: {:?}\n{}", native.status, native.stdout)));
    }

    schedules.iter().try_for_each(|schedule| compare(&program, &native, schedule))?;
    Ok(Completion::Completed)
}

fn compare(program: &Path, native: &Output, schedule: &str) -> Result<(), Problem> {
    let scratch = Scratch::new();
    let mut command = Command::new(UNSNARL);
    command.args(["--sched", schedule, "--error-exitcode", "0", "--log-file"]);
    command.arg(scratch.path("log")).arg("--").arg(program);
    let translated = scratch.run(&mut command);
    let differences = differences(native, &translated);
    if differences.is_empty() {
        return Ok(());
    }
    Err(Problem::Failed(format!(
        "{}\nprogram: {}\nschedule: {schedule}\nstandard error:\n{}\nlog:\n{}",
        differences.join("\n"),
        program.display(),
        translated.stderr,
        scratch.read("log"),
    )))
}

fn expected_status(case: &Case) -> Result<Status, Problem> {
    match case.header("status").unwrap_or("0").parse::<i32>() {
        Ok(signal @ ..0) => Ok(Status::Signal(-signal)),
        Ok(code) => Ok(Status::Exit(code)),
        Err(error) => Err(Problem::Failed(format!("bad `// status:` line: {error}"))),
    }
}

fn differences(native: &Output, translated: &Output) -> Vec<String> {
    const MOST_LINES: usize = 5;
    let mut differences = Vec::new();
    if translated.status != native.status {
        differences.push(format!("{:?}, natively {:?}", translated.status, native.status));
    }
    let [want, got] = [native, translated].map(|run| run.stdout.split_inclusive('\n').collect::<Vec<_>>());
    let unequal = (0..want.len().max(got.len())).filter(|&index| want.get(index) != got.get(index));
    for index in unequal.take(MOST_LINES) {
        let [want, got] = [&want, &got].map(|lines| lines.get(index).copied().unwrap_or_default());
        differences.push(format!("line {} is {got:?}, natively {want:?}", index + 1));
    }
    differences
}
