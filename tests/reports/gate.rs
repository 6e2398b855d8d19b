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
