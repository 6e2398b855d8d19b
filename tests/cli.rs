//! The command line as scripts rely on it: refusals, outputs, statuses, filters and child processes.

#[path = "support/programs.rs"]
mod programs;
mod support;

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use serde_json::Value;

use programs::{build, ends, unsnarl};
use support::findings::{findings, marked_lines, records};
use support::run::{Output, Scratch, Status};
use support::{FOUND, UNSNARL, in_repository};

/// Runs with `--json`, and returns that file's text too.
fn with_json(arguments: &[&str]) -> (Output, String) {
    let scratch = Scratch::new();
    let output = unsnarl(&scratch, &[&["--json", "found.json"], arguments].concat());
    (output, scratch.read("work/found.json"))
}

/// Checks for the race of `race.h`, alone, in the process whose pid the program printed.
#[track_caller]
fn assert_one_race(output: &Output, json: &str) {
    let [finding] = &findings(json)[..] else { panic!("wanted one finding: {json}\n{output:#?}") };
    let source = in_repository("tests/programs/race.h");
    assert_eq!(finding.kind, "data-race");
    assert!(finding.lines_in(&source).is_superset(&marked_lines(&fs::read_to_string(&source).unwrap())));
    assert_eq!(records(json)[0]["pid"].to_string(), output.stdout.trim());
}

/// Something about each of a race's two accesses, sorted.
fn of_both_accesses(race: &Value, pointer: &str) -> [String; 2] {
    let mut values = [0, 1].map(|index| match race["events"][index].pointer(pointer) {
        Some(Value::String(text)) => text.clone(),
        other => other.unwrap_or(&Value::Null).to_string(),
    });
    values.sort();
    values
}

mod refusals {
    use super::*;

    /// Checks that nothing ran, and that one line names the subject and, in one of these ways, the cause.
    #[track_caller]
    fn assert_one_line(output: &Output, subject: &str, causes: &[&str]) {
        let line = output.stderr.to_lowercase();
        assert!(output.stdout.is_empty() && line.lines().count() == 1, "{output:#?}");
        assert!(line.contains(subject) && causes.iter().any(|cause| line.contains(cause)), "{output:#?}");
    }

    #[track_caller]
    fn assert_cannot_run(mode: u32, damage: impl FnOnce(&mut Vec<u8>), causes: &[&str]) {
        let scratch = Scratch::new();
        let mut image = fs::read(ends()).unwrap();
        damage(&mut image);
        fs::write(scratch.path("work/damaged"), image).unwrap();
        fs::set_permissions(scratch.path("work/damaged"), Permissions::from_mode(mode)).unwrap();
        let output = unsnarl(&scratch, &["./damaged"]);
        assert_one_line(&output, "damaged", causes);
        assert_eq!(output.status, Status::Exit(126));
    }

    const ELF_CLASS: usize = 4;
    const ELF_MACHINE: usize = 18;

    #[test]
    fn missing_program() {
        for program in ["./absent-program", "absent-program"] {
            let output = unsnarl(&Scratch::new(), &[program]);
            assert_one_line(&output, program, &["not found", "no such file"]);
            assert_eq!(output.status, Status::Exit(127));
        }
    }

    #[test]
    fn program_without_permission_to_execute() {
        assert_cannot_run(0o644, |_| {}, &["permission", "not executable"]);
    }

    #[test]
    fn truncated_program() {
        // Within the file header, the program headers and the segments.
        for length in [30, 100, 2000] {
            assert_cannot_run(0o755, |image| image.truncate(length), &["truncated"]);
        }
    }

    #[test]
    fn program_for_32_bits() {
        let to_i386 = |image: &mut Vec<u8>| (image[ELF_CLASS], image[ELF_MACHINE]) = (1, libc::EM_386 as u8);
        assert_cannot_run(0o755, to_i386, &["32-bit"]);
    }

    #[test]
    fn program_for_another_processor() {
        let to_arm = |image: &mut Vec<u8>| image[ELF_MACHINE] = libc::EM_AARCH64 as u8;
        assert_cannot_run(0o755, to_arm, &["x86-64", "aarch64", "architecture"]);
    }

    #[test]
    fn unwritable_report_file() {
        // Permissions would not stop root.
        for option in ["--json", "--log-file"] {
            let output = unsnarl(&Scratch::new(), &[option, "absent/report", &ends(), "clean", "0"]);
            assert_one_line(&output, "absent/report", &["no such file", "not found"]);
            assert!(matches!(output.status, Status::Exit(code) if code != 0 && code != FOUND), "{output:#?}");
        }
    }
}

mod outputs {
    use super::*;

    #[test]
    fn the_example_is_reported_as_text() {
        let output = unsnarl(&Scratch::new(), &[&build("examples/bank.c")]);
        assert_eq!(output.status, Status::Exit(FOUND), "{output:#?}");
        assert!(output.stdout.starts_with("balance: ") && output.stdout.lines().count() == 1, "{output:#?}");
        for expected in ["deposit", "withdraw", "alice", "bob", "savings", "bank.c"] {
            assert!(output.stderr.contains(expected), "no {expected} in:\n{}", output.stderr);
        }
        assert!(!output.stderr.contains('\x1b'), "colour is for terminals");
    }

    #[test]
    fn json_has_both_accesses_with_their_threads() {
        let (output, json) = with_json(&[&build("examples/bank.c")]);
        let [race] = &records(&json)[..] else { panic!("wanted one finding: {json}\n{output:#?}") };
        assert_eq!(of_both_accesses(race, "/thread/id"), ["2", "3"]);
        assert_eq!(of_both_accesses(race, "/thread/name"), ["alice", "bob"]);
        assert_eq!(of_both_accesses(race, "/stack/0/function"), ["deposit", "withdraw"]);
        assert_eq!(of_both_accesses(race, "/stack/1/function"), ["pay_in", "pay_out"]);
        assert_eq!(of_both_accesses(race, "/what")[1], "write");
    }

    #[test]
    fn a_library_frame_has_the_name_that_the_program_called() {
        let (output, _) = with_json(&[&build("examples/bank.c")]);
        assert!(output.stderr.contains("#0 pthread_create in libc.so.6\n    #1 main at "), "{output:#?}");
    }

    #[test]
    fn a_clean_run_is_silent_and_its_json_gives_the_version() {
        let (output, json) = with_json(&[&ends(), "clean", "0"]);
        assert_eq!((output.status, &*output.stderr), (Status::Exit(0), ""));
        assert!(records(&json).is_empty() && json.contains("version"), "{json}");
    }

    #[test]
    fn json_survives_sigkill() {
        let (output, json) = with_json(&[&ends(), "racy", "-9"]);
        assert_eq!(output.status, Status::Signal(libc::SIGKILL));
        assert_one_race(&output, &json);
    }

    #[test]
    fn a_log_file_takes_the_place_of_standard_error() {
        let scratch = Scratch::new();
        let output = unsnarl(&scratch, &["--log-file", "log", &ends(), "racy", "0"]);
        assert_eq!((output.status, &*output.stderr), (Status::Exit(FOUND), ""));
        assert!(scratch.read("work/log").contains("increment"));
    }

    #[test]
    fn options_after_the_program_are_its_own() {
        let output = unsnarl(&Scratch::new(), &["echo", "--json", "--", "--help"]);
        assert_eq!((output.status, &*output.stdout), (Status::Exit(0), "--json -- --help\n"));
    }
}

mod statuses {
    use super::*;

    fn status(arguments: &[&str]) -> Status {
        unsnarl(&Scratch::new(), arguments).status
    }

    #[test]
    fn failure_and_death_pass_through_with_or_without_findings() {
        for behaviour in ["clean", "racy"] {
            assert_eq!(status(&[&ends(), behaviour, "3"]), Status::Exit(3));
            assert_eq!(status(&[&ends(), behaviour, "-15"]), Status::Signal(libc::SIGTERM));
        }
    }

    #[test]
    fn error_exitcode_replaces_only_success_with_findings() {
        assert_eq!(status(&["--error-exitcode", "9", &ends(), "racy", "0"]), Status::Exit(9));
        assert_eq!(status(&["--error-exitcode", "9", &ends(), "racy", "3"]), Status::Exit(3));
        assert_eq!(status(&["--error-exitcode", "9", &ends(), "clean", "0"]), Status::Exit(0));
        assert_eq!(status(&["--error-exitcode", "0", &ends(), "racy", "0"]), Status::Exit(0));
    }

    #[test]
    fn error_exitcode_ends_a_deadlock() {
        let program = build("tests/verdicts/locks/deadlock_two_mutexes.c");
        assert_eq!(status(&["--error-exitcode", "9", &program]), Status::Exit(9));
    }
}

mod thread_filters {
    use super::*;

    const APPLES: &str = "pick_apples";
    const PEARS: &str = "pick_pears";

    #[track_caller]
    fn assert_keeps(options: &[&str], functions: &[&str]) {
        let (output, json) = with_json(&[options, &[&build("tests/programs/two_races.c")]].concat());
        let function = |race| of_both_accesses(race, "/stack/0/function")[0].clone();
        let mut kept: Vec<_> = records(&json).iter().map(function).collect();
        kept.sort();
        assert_eq!(kept, functions, "{output:#?}");
        assert_eq!(output.status, Status::Exit(if kept.is_empty() { 0 } else { FOUND }));
        for function in [APPLES, PEARS] {
            assert_eq!(output.stderr.contains(function), functions.contains(&function), "{output:#?}");
        }
    }

    #[test]
    fn thread_matches_a_number_a_name_or_a_start_function() {
        assert_keeps(&["--thread", "3"], &[APPLES]);
        assert_keeps(&["--thread", "south-?"], &[PEARS]);
        assert_keeps(&["--thread", "*_apples"], &[APPLES]);
        assert_keeps(&["--thread", "nobody"], &[]);
    }

    #[test]
    fn a_std_thread_is_known_by_the_function_that_it_was_given() {
        let program = build("tests/programs/std_threads.cpp");
        let (output, json) = with_json(&["--thread", "weigh", &program]);
        let [race] = &records(&json)[..] else { panic!("wanted one finding: {json}\n{output:#?}") };
        assert_eq!(of_both_accesses(race, "/thread/start_function"), ["pick(int)", "weigh(int)"]);
    }

    #[test]
    fn thread_is_repeatable() {
        assert_keeps(&["--thread", "north-1", "--thread", "5"], &[APPLES, PEARS]);
    }

    #[test]
    fn exclude_thread_drops_a_finding_only_if_all_its_threads_match() {
        assert_keeps(&["--exclude-thread", "north-1"], &[APPLES, PEARS]);
        assert_keeps(&["--exclude-thread", "north-1", "--exclude-thread", "3"], &[PEARS]);
        assert_keeps(&["--exclude-thread", "pick_*"], &[]);
    }
}

mod limits {
    use super::*;

    fn after(setting: &str) -> Output {
        let script = format!(r#"{setting} && exec "$0" "$1" racy 0"#);
        Scratch::new().run(Command::new("sh").args(["-c", &script, UNSNARL, &ends()]))
    }

    #[test]
    fn too_little_address_space_is_refused_in_one_line() {
        // The second is enough to start, but not to shadow anything.
        for setting in ["ulimit -v 500000", "ulimit -v 40000000"] {
            let output = after(setting);
            assert_eq!((output.status, output.stderr.lines().count()), (Status::Exit(126), 1), "{output:#?}");
            assert!(output.stderr.contains("ulimit -v"), "{output:#?}");
        }
    }

    #[test]
    fn a_race_is_found_under_other_limits() {
        for setting in ["ulimit -S -v 500000", "ulimit -s $(ulimit -H -s)", "ulimit -s 128", "ulimit -n 16"] {
            assert_eq!(after(setting).status, Status::Exit(FOUND), "{setting}");
        }
    }
}

mod children {
    use super::*;

    #[track_caller]
    fn assert_race_reaches_us(arguments: &[&str]) {
        let (output, json) = with_json(arguments);
        assert_one_race(&output, &json);
        assert!(output.stderr.contains("increment"), "{output:#?}");
        assert_eq!(output.status, Status::Exit(FOUND));
    }

    #[test]
    fn a_forked_child() {
        assert_race_reaches_us(&[&build("tests/programs/forks.c")]);
    }

    #[test]
    fn a_program_that_a_script_execs() {
        let script = in_repository("tests/programs/launch.sh");
        assert_race_reaches_us(&[script.to_str().unwrap(), &ends(), "racy", "0"]);
    }

    #[test]
    fn a_program_that_a_shell_starts_keeps_its_status_and_standard_error() {
        assert_race_reaches_us(&["sh", "-c", r#""$0" racy 0 2>errors && test ! -s errors"#, &ends()]);
    }

    #[test]
    fn a_server_that_gives_up_root_while_the_report_is_in_a_private_folder() {
        let scratch = Scratch::new();
        let program = build("tests/programs/gives_up_root.c");
        fs::set_permissions(scratch.path("work"), Permissions::from_mode(0o700)).unwrap();
        let output = unsnarl(&scratch, &["--json", "found.json", &program]);
        assert_one_race(&output, &scratch.read("work/found.json"));
        assert_eq!(output.status, Status::Exit(FOUND));
    }

    #[test]
    fn a_skipped_child_runs_natively_and_the_summary_says_so() {
        let program = ends();
        let (output, json) =
            with_json(&["--skip-child", "ends*", "sh", "-c", r#""$0" racy 0; true"#, &program]);
        assert_eq!(output.status, Status::Exit(0), "{output:#?}");
        assert!(
            findings(&json).is_empty() && json.contains("ran-natively") && json.contains(&program),
            "{json}"
        );
    }

    #[test]
    fn a_daemon_that_closed_its_descriptors() {
        assert_race_reaches_us(&[&build("tests/programs/daemon.c")]);
    }
}

#[test]
fn statistics_show_that_a_sweep_is_checked_in_runs() {
    let program = build("tests/verdicts/hot/sweeps_interleave.c");
    let figure = |options: &[&str], name: &str| {
        let output = unsnarl(&Scratch::new(), &[options, &[&program]].concat());
        assert_eq!(output.status, Status::Exit(0));
        output.stderr.lines().find_map(|line| line.strip_suffix(name)?.trim().parse::<u64>().ok())
    };
    assert_eq!(figure(&[], "blocks translated"), None);
    assert!(figure(&["--stats"], "accesses in runs") > Some(1_000_000));
    assert!(figure(&["--stats"], "bytes of shadow memory in use") > Some(1_000_000));
    assert_eq!(figure(&["--stats", "--tool", "none"], "accesses in runs"), Some(0));
}
