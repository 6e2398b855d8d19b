//! Hangs that cannot be proved: what `--timeout` and a killing signal leave behind.

#[expect(dead_code, reason = "these tests read no findings")]
mod support;

use std::process::Command;

use serde_json::{Value, json};

use support::compile::compile;
use support::run::{Output, Scratch, Status};
use support::{FOUND, UNSNARL, in_repository};

const TIMED_OUT: Status = Status::Exit(124);
/// Long enough for the program to reach its hang on a crowded machine.
const LIMIT: &str = "--timeout=3";

fn hangs() -> String {
    let program = compile("cc", &in_repository("tests/programs/hangs.c"), &["-g", "-pthread"]);
    program.unwrap_or_else(|problem| panic!("{problem}")).display().to_string()
}

/// Returns the snapshots too.
fn run(arguments: &[&str]) -> (Output, Vec<Value>) {
    let scratch = Scratch::new();
    let output = scratch.run(Command::new(UNSNARL).args(["--json", "out.json"]).args(arguments));
    let text = scratch.read("work/out.json");
    let lines: Vec<Value> = text.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(lines.last().unwrap()["type"], "summary", "{output:#?}");
    assert_eq!(lines.last().unwrap()["findings"] != 0, output.status == Status::Exit(FOUND), "{output:#?}");
    (output, lines.into_iter().filter(|line| line["type"] == "snapshot").collect())
}

/// Checks for the five threads of the program's `threads`.
#[track_caller]
fn assert_threads(snapshot: &Value) {
    let gist = |state: &Value| {
        let mut frames = state["stack"].as_array().unwrap().iter();
        let own = frames.find(|frame| frame["runtime"] != true).map(|frame| &frame["function"]);
        let held: Vec<_> = state["locks_held"].as_array().unwrap().iter().map(|lock| &lock["name"]).collect();
        json!([own, state["what"], state["system_call"], state["lock"]["name"], state["blocked_by"], held])
    };
    let threads: Vec<_> = snapshot["threads"].as_array().unwrap().iter().map(gist).collect();
    let wanted = json!([
        ["threads", "join", "futex", null, [2], []],
        ["spin", "run", null, null, null, ["ledger"]],
        ["want_ledger", "wait", "futex", "ledger", [2], []],
        ["wait_a_day", "wait", "futex", "ready", null, []],
        ["read_nothing", "call", "read", null, null, []],
    ]);
    assert_eq!(json!(threads), wanted);
}

#[test]
fn timeout_shows_every_thread() {
    for sched in ["fair", "parallel"] {
        let (output, snapshots) = run(&[LIMIT, "--sched", sched, "--error-exitcode=0", &hangs(), "threads"]);
        assert_eq!((output.status, snapshots.len()), (TIMED_OUT, 1), "{output:#?}");
        assert_eq!(snapshots[0]["occasion"], "timeout");
        assert_threads(&snapshots[0]);
        assert!(output.stderr.contains("thread 3 waits for `ledger`, held by thread 2"), "{output:#?}");
    }
}

#[test]
fn signal_shows_every_thread_and_passes_through() {
    let signals = [(libc::SIGTERM, "SIGTERM"), (libc::SIGQUIT, "SIGQUIT"), (libc::SIGALRM, "SIGALRM")];
    for ((number, name), sched) in signals.into_iter().zip(["fair", "parallel", "fair"]) {
        let (output, snapshots) = run(&["--sched", sched, &hangs(), "threads", &number.to_string()]);
        assert_eq!((output.status, &snapshots[0]["signal"]), (Status::Signal(number), &json!(name)));
        assert_threads(&snapshots[0]);
        assert!(output.stderr.contains(name) && output.stderr.contains("want_ledger"), "{output:#?}");
    }
}

#[test]
fn signal_kills_a_lone_thread_in_silence() {
    for number in [libc::SIGTERM, libc::SIGQUIT, libc::SIGALRM] {
        let (output, snapshots) = run(&[&hangs(), "raise", &number.to_string()]);
        assert_eq!((output.status, &*output.stderr, snapshots.len()), (Status::Signal(number), "", 0));
    }
}

#[test]
fn program_can_neither_see_nor_escape_the_timer() {
    let program = hangs();
    std::thread::scope(|scope| {
        for way in ["sigsuspend", "sigwaitinfo", "signalfd", "ppoll", "pselect", "epoll_pwait", "meddle"] {
            let program = &program;
            scope.spawn(move || {
                let (output, snapshots) = run(&[LIMIT, program, way]);
                assert_eq!((output.status, &*output.stdout, snapshots.len()), (TIMED_OUT, "", 1), "{way}");
            });
        }
    });
}

#[test]
fn children_report_before_the_summary() {
    let (output, snapshots) = run(&[LIMIT, "sh", "-c", &format!("{} fork; echo went on", hangs())]);
    assert_eq!((output.status, &*output.stdout, snapshots.len()), (TIMED_OUT, "", 3), "{output:#?}");
    assert_threads(snapshots.iter().find(|snapshot| snapshot["threads"][1].is_object()).unwrap());
    assert!(output.stderr.contains("want_ledger"), "{output:#?}");
}

#[test]
fn child_that_runs_natively_is_killed() {
    // The outer shell stays, since the harness kills whatever is left when that ends.
    let script = format!(
        "{UNSNARL} {LIMIT} --skip-child sleep sh -c 'sleep 1000 & echo $! >pid; wait'
        echo $?; test -s pid && ! kill -0 $(cat pid) && echo gone"
    );
    assert_eq!(Scratch::new().run(Command::new("sh").args(["-c", &script])).stdout, "124\ngone\n");
}

#[test]
fn timer_does_not_excuse_a_deadlock() {
    let (output, snapshots) = run(&["--timeout=1h", &hangs(), "lost-wake-up"]);
    assert_eq!((output.status, snapshots.len()), (Status::Exit(FOUND), 0));
}

#[test]
fn durations() {
    for length in ["1000", "1000.5", "90s", "5M", "1h 30min", "0", "500years"] {
        let (output, _) = run(&["--timeout", length, "sh", "-c", "/bin/echo done"]);
        assert_eq!((output.status, &*output.stdout, &*output.stderr), (Status::Exit(0), "done\n", ""));
    }
    for length in ["soon", "", "-1", "5 fortnights"] {
        let output = Scratch::new().run(Command::new(UNSNARL).args([&format!("--timeout={length}"), "true"]));
        assert!(output.status == Status::Exit(2) && output.stderr.contains("--timeout"), "{output:#?}");
    }
}
