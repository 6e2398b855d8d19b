//! Many runs into one folder, and `unsnarl report` as the gate that cannot pass by accident.

use std::process::Command;

use super::*;
use programs::ends;
use support::{FOUND, UNSNARL, entries};

const NOT_CHECKED: i32 = 65;

/// A folder `out` that holds one clean run.
fn after_a_clean_run() -> Scratch {
    let scratch = Scratch::new();
    expect(0, &scratch, &["--json", "out/", &ends(), "clean", "0"]);
    expect(0, &scratch, &["report", "out"]);
    scratch
}

#[test]
fn a_race_fails_the_gate_though_the_harness_hid_every_sign_of_it() {
    let scratch = Scratch::new();
    let harness = r#"for test in "clean 0" "racy 1" "clean 1" "clean 0"; do "$0" "$1" $test >/dev/null 2>&1 & done; wait"#;
    let options = "--json out/ --log-file out/";
    scratch.run(Command::new("sh").args(["-c", harness, UNSNARL, &ends()]).env("UNSNARL_OPTIONS", options));
    assert_eq!(entries(&scratch.path("work/out")).len(), 8);
    let output = expect(FOUND, &scratch, &["report", "out"]);
    assert_has(&output.stdout, "1 data race in 4 runs; 1 of 4 processes had a second thread");
}

#[test]
fn a_test_that_fails_or_crashes_does_not_fail_the_gate() {
    let scratch = after_a_clean_run();
    for ending in ["127", "-6"] {
        unsnarl(&scratch, &["--json", "out", &ends(), "clean", ending]);
    }
    assert_has(&expect(0, &scratch, &["report", "out"]).stdout, "no findings in 3 runs");
}

#[test]
fn an_empty_folder_fails() {
    let scratch = Scratch::new();
    assert_has(
        &expect(NOT_CHECKED, &scratch, &["report", ".", "--allow-incomplete"]).stdout,
        "nothing was checked",
    );
}

#[track_caller]
fn assert_spoils_the_gate(scratch: &Scratch, arguments: &[&str], reason: &str) {
    unsnarl(scratch, &[&["--json", "out"], arguments].concat());
    assert_has(&expect(NOT_CHECKED, scratch, &["report", "out", "--json", "merged"]).stdout, reason);
    assert_has(&expect(NOT_CHECKED, scratch, &["report", "merged"]).stdout, reason);
    expect(0, scratch, &["report", "out", "--allow-incomplete"]);
}

#[test]
fn a_missing_program_fails() {
    assert_spoils_the_gate(&after_a_clean_run(), &["./absent"], "could not start: \"./absent\"");
}

#[test]
fn a_missing_file_of_suppressions_fails() {
    assert_spoils_the_gate(&after_a_clean_run(), &["--suppressions=absent", "true"], "cannot read absent");
}

#[test]
fn another_output_that_cannot_be_created_fails() {
    assert_spoils_the_gate(
        &after_a_clean_run(),
        &["--log-file", "absent/log", &ends(), "racy", "0"],
        "absent/log",
    );
}

#[test]
fn a_hidden_deadlock_still_explains_the_status() {
    let (scratch, program) = (Scratch::new(), programs::build("tests/verdicts/locks/deadlock_two_mutexes.c"));
    let output = expect(FOUND, &scratch, &["--kind", "data-race", "--json", "out/", &program]);
    assert_has(&output.stderr, "ended in a deadlock");
    assert_has(&expect(0, &scratch, &["report", "out"]).stdout, "ended in a deadlock");
}

#[test]
fn a_run_that_was_killed_fails() {
    assert_spoils_the_gate(&after_a_clean_run(), &[&ends(), "clean", "-9"], "was killed");
}

#[test]
fn a_run_that_timed_out_fails() {
    assert_spoils_the_gate(
        &after_a_clean_run(),
        &["--timeout=0.2", "sleep", "600"],
        "`sleep 600` ran out of time",
    );
}

#[test]
fn a_child_that_lacks_a_library_fails() {
    let scratch = after_a_clean_run();
    write(&scratch, "main.c", "int main(void) { return 0; }");
    let build = "cc -shared -o libgone.so main.c && cc main.c -Wl,--no-as-needed -L. -lgone -o needy";
    assert_eq!(scratch.run(Command::new("sh").args(["-c", build])).status, Status::Exit(0));
    assert_spoils_the_gate(&scratch, &["sh", "-c", "./needy; true"], "`./needy` could not be loaded");
}

#[test]
fn a_child_that_dies_of_our_fault_fails_the_run_and_the_gate() {
    let program = build("tests/programs/fells_unsnarl.c");
    for command in [&[&*program][..], &["sh", "-c", "\"$0\" 2>/dev/null; true", &program]] {
        let scratch = after_a_clean_run();
        assert_has(&expect(74, &scratch, command).stderr, "unsnarl failed");
        expect(74, &scratch, &[&["--json=out"], command].concat());
        let text = expect(NOT_CHECKED, &scratch, &["report", "out", "--json=merged"]).stdout;
        assert_eq!(text.matches("unsnarl failed").count(), 1, "{text}");
        assert_has(
            &expect(NOT_CHECKED, &scratch, &["report", "merged", "--allow-incomplete"]).stdout,
            "signal 11",
        );
    }
}

#[test]
fn a_daemon_that_dies_of_our_fault_fails_the_gate() {
    let (scratch, program) = (after_a_clean_run(), build("tests/programs/fells_unsnarl.c"));
    // `cat` ends when the daemon does.
    scratch.run(Command::new("sh").args(["-c", "\"$0\" --json=out \"$1\" daemon | cat", UNSNARL, &program]));
    assert_has(&expect(NOT_CHECKED, &scratch, &["report", "out"]).stdout, "unsnarl failed");
}

#[test]
fn a_child_that_the_program_kills_does_not_fail_the_gate() {
    let scratch = after_a_clean_run();
    expect(0, &scratch, &["--json=out", "sh", "-c", "sleep 600 & kill -9 $!; wait; true"]);
    expect(0, &scratch, &["report", "out"]);
}

#[test]
fn a_child_that_cannot_take_over_after_exec_fails_the_run_and_the_gate() {
    let scratch = after_a_clean_run();
    // This process stands for the outermost one.
    let options = reports::Options { json: Some(scratch.path("work/out")), ..Default::default() };
    let reporter = reports::Reporter::start(options, None).unwrap();
    reporter.before_fork();
    let settings =
        detector::Settings { outermost: std::process::id(), error_exitcode: 66, skip_children: vec![] };
    let tool = serde_json::to_string(&(settings, reporter.handover())).unwrap();
    expect(126, &scratch, &[vm::Handover::FLAG, "damaged", &tool, "true", "/bin/true", "true"]);
    assert_eq!(reporter.finish(1).exit_status(0, 66), 74);
    assert_has(
        &expect(NOT_CHECKED, &scratch, &["report", "out", "--allow-incomplete"]).stdout,
        "unsnarl failed",
    );
}
