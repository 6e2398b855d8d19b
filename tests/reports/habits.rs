//! What people expect of any command.

use std::process::Command;

use super::*;
use support::{FOUND, UNSNARL, entries};

#[test]
fn help_fits_a_screen_and_the_manual_has_the_rest() {
    let scratch = Scratch::new();
    let manual = expect(0, &scratch, &["--man-page"]).stdout.replace("\\-", "-");
    assert_has(&manual, "124");
    for command in [&[][..], &["report"]] {
        let help = |option| expect(0, &scratch, &[command, &[option]].concat()).stdout;
        let short = help("--help");
        assert!(short.lines().count() <= 24 && short.lines().all(|line| line.len() <= 80), "{short}");
        let long = help("--help-all");
        assert_has(&long, "--exclude-thread");
        long.split_whitespace()
            .filter(|word| word.starts_with("--") && word.ends_with(char::is_alphabetic))
            .for_each(|option| assert_has(&manual, option));
    }
}

#[test]
fn bash_completes_an_option() {
    let script = r#"eval "$("$0" --completions bash)"; COMP_WORDS=(unsnarl --basel) COMP_CWORD=1
        _unsnarl unsnarl --basel unsnarl; echo "${COMPREPLY[@]}""#;
    assert_eq!(Scratch::new().run(Command::new("bash").args(["-c", script, UNSNARL])).stdout, "--baseline\n");
}

#[test]
fn a_program_may_be_named_like_a_subcommand() {
    let scratch = Scratch::new();
    std::os::unix::fs::symlink(programs::ends(), scratch.path("work/report")).unwrap();
    let output = scratch
        .run(Command::new(UNSNARL).args(["--", "report", "clean", "7"]).env("PATH", scratch.path("work")));
    assert_eq!(output.status, Status::Exit(7), "{output:#?}");
}

#[test]
fn the_environments_options_come_before_the_command_lines() {
    let scratch = Scratch::new();
    let run = |options: &str, arguments: &[&str]| {
        scratch
            .run(Command::new(UNSNARL).env("UNSNARL_OPTIONS", options).args(arguments).arg(two_races()))
            .status
    };
    assert_eq!(run("--error-exitcode 8 --log-file 'my logs'", &[]), Status::Exit(8));
    assert_has(&fs::read_to_string(&entries(&scratch.path("work/my logs"))[0]).unwrap(), "pick_pears");
    assert_eq!(run("--error-exitcode 8", &["--error-exitcode", "9"]), Status::Exit(9));
    for broken in ["--log-file 'open", "true"] {
        assert_eq!(run(broken, &[]), Status::Exit(2), "{broken}");
    }
}

fn with_variable(scratch: &Scratch, options: &str, arguments: &[&str]) -> Output {
    scratch.run(Command::new(UNSNARL).env("UNSNARL_OPTIONS", options).args(arguments))
}

#[test]
fn no_run_empties_an_output_of_the_environments() {
    let scratch = Scratch::new();
    for behaviour in ["racy", "clean"] {
        with_variable(&scratch, "--json out --sarif out", &[&programs::ends(), behaviour, "0"]);
    }
    assert_eq!(entries(&scratch.path("work/out")).len(), 4);
    assert_has(&expect(FOUND, &scratch, &["report", "out"]).stdout, "1 data race in 2 runs");

    write(&scratch, "file", "kept");
    let output = with_variable(&scratch, "--json file", &["true"]);
    assert_eq!((output.status, &*read(&scratch, "file")), (Status::Exit(2), "kept"));
    assert_has(&output.stderr, "each run would empty");
    assert_has(&with_variable(&scratch, "--json /dev/stderr", &["true"]).stderr, r#""findings":0"#);
}

#[test]
fn a_run_cannot_take_its_findings_away_from_the_gate() {
    let scratch = Scratch::new();
    let run = |own| with_variable(&scratch, "--json out/", &["--json", own, "true"]).status;
    assert_eq!(run("./out"), Status::Exit(0));
    expect(0, &scratch, &["report", "out"]);
    assert_eq!(run("mine"), Status::Exit(2));
    assert_has(&expect(65, &scratch, &["report", "out"]).stdout, "would replace the --json");
    expect(0, &scratch, &["--json", "first", "--json", "last", "true"]);
    assert!(scratch.path("work/last").exists() && !scratch.path("work/first").exists());
}

#[test]
fn a_rust_thread_is_known_by_its_own_function() {
    let source = support::in_repository("tests/verdicts/rust/wrongly_sync_cell.rs");
    for debug in ["-Cdebuginfo=2", "-Cdebuginfo=0"] {
        let program = support::compile::compile("rustc", &source, &["--edition=2024", debug]).unwrap();
        for (status, pattern) in [(FOUND, "wrongly_sync_cell::*"), (0, "*std::*"), (0, "__rust*")] {
            expect(status, &Scratch::new(), &["--thread", pattern, program.to_str().unwrap()]);
        }
    }
}

#[test]
fn the_engine_alone_refuses_outputs() {
    for option in ["--json", "--html", "--log-file"] {
        assert_has(&expect(2, &Scratch::new(), &["--tool", "none", option, "out", "true"]).stderr, option);
    }
}

#[test]
fn exit_on_first_error_ends_at_the_first_finding_that_counts() {
    let scratch = Scratch::new();
    let output = expect(FOUND, &scratch, &["--exit-on-first-error", "--json=a.json", &one_cause()]);
    assert_eq!((&*output.stdout, &summary(&scratch, "a.json")["findings"]), ("", &1.into()));
    write(&scratch, "s", "race:add");
    for known in ["--baseline=a.json", "--suppressions=s"] {
        assert_eq!(expect(0, &scratch, &["--exit-on-first-error", known, &one_cause()]).stdout, "finished\n");
    }
}
