//! unsnarl in Valgrind's place.

use std::process::Command;

use super::*;
use programs::ends;
use support::UNSNARL;

const HELGRIND: &str = "--tool=helgrind";

#[test]
fn every_line_has_the_prefix_and_the_last_is_the_error_summary() {
    let scratch = Scratch::new();
    write(&scratch, "s", "race:increment");
    let cases = [
        ("clean", "--tool=drd", "0 errors from 0 contexts (suppressed: 0 from 0)"),
        ("racy", HELGRIND, " errors from 1 contexts (suppressed: 0 from 0)"),
        ("racy", "--suppressions=s", "0 errors from 0 contexts (suppressed: "),
    ];
    for (behaviour, option, counts) in cases {
        let output = expect(0, &scratch, &[HELGRIND, option, &ends(), behaviour, "0"]);
        let prefix = format!("=={}== ", output.stdout.trim());
        assert!(output.stderr.lines().all(|line| line.starts_with(&prefix)), "{output:#?}");
        let last = output.stderr.lines().last().unwrap();
        assert!(
            last.starts_with(&format!("{prefix}ERROR SUMMARY: ")) && last.contains(counts),
            "{output:#?}"
        );
    }
}

#[test]
fn quiet_leaves_the_findings_with_their_markers_and_bare_suppressions() {
    let scratch = Scratch::new();
    assert_eq!(expect(0, &scratch, &["-q", HELGRIND, &ends(), "clean", "0"]).stderr, "");
    let options = ["-q", HELGRIND, "--error-markers=BEGIN,END", "--gen-suppressions=all"];
    let text = expect(0, &scratch, &[&options[..], &[&ends(), "racy", "0"]].concat()).stderr;
    assert!(
        text.lines().next().unwrap().ends_with("== BEGIN") && text.ends_with("fun:increment\n}\n"),
        "{text}"
    );
    assert_has(&text, "== END\n{\n");
}

#[test]
fn statuses_are_valgrinds() {
    let scratch = Scratch::new();
    expect(3, &scratch, &[HELGRIND, &ends(), "racy", "3"]);
    expect(9, &scratch, &[HELGRIND, "--error-exitcode=9", &ends(), "racy", "3"]);
    expect(3, &scratch, &[HELGRIND, "--error-exitcode=9", &ends(), "clean", "3"]);
    expect(127, &scratch, &[HELGRIND, "./absent"]);
    expect(0, &scratch, &[HELGRIND, "--help"]);
    let killed = unsnarl(&scratch, &[HELGRIND, "--error-exitcode=9", &ends(), "racy", "-15"]);
    assert_eq!(killed.status, Status::Signal(libc::SIGTERM));
}

#[test]
fn a_link_reads_valgrinds_defaults_in_order_and_expands_file_names() {
    let scratch = Scratch::new();
    let link = scratch.path("valgrind");
    std::os::unix::fs::symlink(UNSNARL, &link).unwrap();
    fs::write(
        scratch.path(".valgrindrc"),
        "--error-exitcode=4 --log-file=home\r\n--memcheck:track-fds=yes\r\n",
    )
    .unwrap();
    let run = |arguments: &[&str]| {
        let mut command = Command::new(&link);
        command
            .env("HOME", scratch.path(""))
            .env("NAME", "x")
            .env("VALGRIND_OPTS", "--log-file=%q{NAME}%%.%p");
        scratch.run(command.args(arguments))
    };
    let output = run(&[&ends(), "racy", "0"]);
    assert_eq!((output.status, &*output.stderr), (Status::Exit(4), ""));
    assert_has(&read(&scratch, &format!("x%.{}", output.stdout.trim())), "ERROR SUMMARY");
    assert_eq!(run(&["--error-exitcode=5", &ends(), "racy", "0"]).status, Status::Exit(5));
    let leaks = run(&["--leak-check=full", "true"]);
    assert_eq!(leaks.status, Status::Exit(1));
    assert_has(&leaks.stderr, "--leak-check=full is Memcheck's");
    assert_eq!(run(&["--leak-check=no", "true"]).status, Status::Exit(0));
    assert!(run(&["--version"]).stdout.starts_with("valgrind-3."));
}

#[test]
fn options_that_we_have_take_effect() {
    let scratch = Scratch::new();
    let status = |wanted, options: &[&str]| {
        let command = ["sh", "-c", r#""$0" racy 0; true"#, &ends()];
        expect(wanted, &scratch, &[&[HELGRIND, "--error-exitcode=1"], options, &command].concat());
    };
    status(0, &["--num-callers=30", "--history-level=approx", "--leak-check=full", "--track-fds=no", "-s"]);
    status(1, &["--trace-children=yes", "--xml=yes", "--xml-file=out.xml"]);
    assert_has(&read(&scratch, "out.xml"), "<kind>Race</kind>");
    status(0, &["--trace-children=yes", "--trace-children-skip=*/other,*/ends"]);
    expect(0, &scratch, &[HELGRIND, "--track-lockorders=no", "--json=ours.json", &every_kind()]);
    assert_eq!(
        summary(&scratch, "ours.json")["kinds"].to_string(),
        r#"{"data-race":1,"misuse":1,"use-after-free":1}"#
    );
    expect(0, &scratch, &[HELGRIND, "--free-is-write=no", "--json=ours.json", &every_kind()]);
    assert_eq!(
        summary(&scratch, "ours.json")["kinds"].to_string(),
        r#"{"data-race":1,"lock-order":1,"misuse":1}"#
    );
}

#[test]
fn xml_takes_the_place_of_the_text() {
    let stderr = |status, file| {
        expect(status, &Scratch::new(), &[HELGRIND, "--xml=yes", file, &ends(), "racy", "0"]).stderr
    };
    assert_eq!(stderr(0, "--xml-file=out.xml"), "");
    assert_has(&stderr(74, "--xml-file=/dev/full"), "cannot write /dev/full");
}

#[test]
fn a_value_in_a_word_of_its_own_is_named_as_the_cause() {
    let cases =
        [(2, ["--json", "out/", HELGRIND]), (1, [HELGRIND, "--json", "out/"]), (2, ["--tool", "drd", "--"])];
    for (status, options) in cases {
        assert_has(
            &expect(status, &Scratch::new(), &[&options[..], &["true"]].concat()).stderr,
            "`--name=value`",
        );
    }
}

#[test]
fn what_we_lack_is_refused_by_name() {
    let refused = [
        "--tool=memcheck",
        "--track-fds=yes",
        "--check-stack-refs=no",
        "--xml=yes",
        "--log-file=%z",
        "--log-file=%q{NO_SUCH_VARIABLE}",
        "--trace-children=perhaps",
        "--no-such-option=1",
    ];
    for option in refused {
        let output = expect(1, &Scratch::new(), &[HELGRIND, option, "echo", "started"]);
        assert!(output.stdout.is_empty(), "{output:#?}");
        assert_has(&output.stderr, option.split_once('=').unwrap().0);
    }
}
