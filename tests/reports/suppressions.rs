//! Suppressions on real runs. What each kind of entry matches is tested in the `reports` crate.

use super::*;
use support::FOUND;

/// As Helgrind generates it.
const APPLES: &str = "{\n  apples\n  Helgrind:Race\n  fun:pick_apples\n  fun:mythread_wrapper\n  fun:start_thread\n  fun:clone\n}\n";

#[test]
fn both_syntaxes_hide_findings_and_the_summary_counts_them() {
    let scratch = Scratch::new();
    write(&scratch, "valgrind.supp", APPLES);
    write(&scratch, "tsan.supp", "race:^pears$\n");
    let output =
        expect(FOUND, &scratch, &["--suppressions=valgrind.supp", "--json=pears.json", &two_races()]);
    assert!(!output.stderr.contains("pick_apples"), "{output:#?}");
    assert_has(&output.stderr, "the suppression `apples` (valgrind.supp:1) hid 1 finding");
    expect(0, &scratch, &["--suppressions=valgrind.supp", "--suppressions=tsan.supp", &two_races()]);
    let after = expect(0, &scratch, &["report", "pears.json", "--suppressions=tsan.supp"]).stdout;
    assert_has(&after, "`apples` (valgrind.supp:1) hid 1 finding");
    assert_has(&after, "`race:^pears$` (tsan.supp:1) hid 1 finding");
}

#[test]
fn a_suppression_counts_as_many_occurrences_as_the_finding_had() {
    let scratch = Scratch::new();
    write(&scratch, "s", "race:add");
    expect(FOUND, &scratch, &["--json=shown", &one_cause()]);
    expect(0, &scratch, &["--json=hidden", "--suppressions=s", &one_cause()]);
    assert_eq!(
        summary(&scratch, "hidden")["suppressed"][0]["count"],
        summary(&scratch, "shown")["causes"][0]["count"]
    );
}

#[test]
fn children_have_the_suppressions_whatever_their_size_and_though_the_file_is_gone() {
    for padding in [0, 20_000] {
        let scratch = Scratch::new();
        write(&scratch, "s", "race:something_else\n".repeat(padding) + "race:pick_*\n");
        expect(
            0,
            &scratch,
            &["--suppressions=s", "--json=a", "sh", "-c", r#"rm s; "$0"; exec "$0""#, &two_races()],
        );
        assert_eq!(summary(&scratch, "a")["suppressed"][0]["ids"].as_array().unwrap().len(), 2);
    }
}

#[test]
fn generated_entries_match_on_the_next_run() {
    for program in [every_kind(), one_cause(), build("tests/programs/std_threads.cpp")] {
        let scratch = Scratch::new();
        let text = expect(FOUND, &scratch, &["--gen-suppressions", "--json=a.json", &program]).stderr;
        let entries = text
            .split("\n{\n")
            .skip(1)
            .map(|rest| format!("{{\n{}\n}}\n", rest.split_once("\n}\n").unwrap().0));
        write(&scratch, "printed", entries.collect::<String>());
        expect(FOUND, &scratch, &["--gen-suppressions=written", &program]);
        expect(FOUND, &scratch, &["report", "a.json", "--gen-suppressions=afterwards"]);
        for file in ["printed", "written", "afterwards"] {
            expect(0, &scratch, &["--suppressions", file, &program]);
            expect(FOUND, &scratch, &["--suppressions", file, &two_races()]);
        }
    }
}

#[test]
fn a_malformed_file_is_refused_with_its_line_before_the_program_starts() {
    let scratch = Scratch::new();
    write(&scratch, "bad.supp", APPLES.replace("fun:clone", "clone"));
    let output = expect(2, &scratch, &["--suppressions=bad.supp", "echo", "started"]);
    assert!(output.stdout.is_empty() && output.stderr.starts_with("unsnarl: bad.supp:7: "), "{output:#?}");
}
