//! The writer, with the processes of a run played by several reporters in this one.

mod support;

use std::fs;
use std::io::Read;
use std::os::fd::AsRawFd;

use support::*;
use unsnarl_reports::*;

const CLEAN: Outcome = Outcome { findings: 0, write_failed: false, overrides_failure: false };

fn found(findings: usize) -> Outcome {
    Outcome { findings, ..CLEAN }
}

fn reports_in(text: &str) -> usize {
    text.matches("error[").count()
}

#[test]
fn a_clean_run_prints_only_on_a_terminal_or_in_a_log() {
    let run = Run::new();
    fs::write(run.path("out.json"), "stale\n").unwrap();
    let reporter = run.start();
    reporter.limit(Limit::HistoryReset { count: 1 });
    assert!(!run.has_spool());
    assert_eq!(reporter.finish(1), CLEAN);
    assert!(matches!(
        read_lines(&run.path("out.json"))[..],
        [Line::Version(Header { version: 1, .. }), Line::Summary(_)]
    ));

    Reporter::start(Options { log_file: Some(run.path("log")), ..run.options() }, run.sink(true))
        .unwrap()
        .finish(1);
    assert_eq!(fs::read_to_string(run.path("log")).unwrap(), "unsnarl: no findings\n");
    assert_eq!(run.stderr(), "");

    Reporter::start(run.options(), run.sink(true)).unwrap().finish(1);
    assert!(run.stderr().contains("no findings"));
}

#[test]
fn a_finding_is_written_at_once_and_repeats_are_counted() {
    let run = Run::new();
    let reporter = run.start();
    reporter.report(race(1));
    let [finding] = &run.findings()[..] else { panic!() };
    assert_eq!((finding.pid, &finding.process.command[..]), (std::process::id(), &["./bank".to_owned()][..]));
    reporter.report(race(1));
    assert_eq!([reporter.finish(2), reporter.finish(2)], [found(1); 2]);
    assert_eq!((reports_in(&run.stderr()), run.summary().causes[0].count), (1, 2));
}

#[test]
fn an_unwritable_file_is_refused() {
    let run = Run::new();
    for (path, reason) in [
        (run.path("no/such\n"), "No such file"),
        ("/dev/null/".into(), "Not a directory"),
        ("/dev/full".into(), "No space"),
    ] {
        let error =
            Reporter::start(Options { json: Some(path), ..run.options() }, None).err().unwrap().to_string();
        assert!(
            error.starts_with("cannot write /") && error.contains(reason) && !error.contains('\n'),
            "{error}"
        );
    }
}

#[test]
fn a_failure_to_write_is_never_a_clean_exit() {
    let run = Run::new();
    let outcome = run.start_with(Options { log_file: Some("/dev/full".into()), ..run.options() }).finish(1);
    assert_eq!(outcome.exit_status(0, 66), Outcome::WRITE_FAILED);
    assert!(run.stderr().contains("cannot write /dev/full: No space left on device"));
    assert_eq!(
        [found(1).exit_status(0, 66), found(1).exit_status(3, 66), found(1).exit_status(0, 0)],
        [66, 3, 0]
    );
}

#[test]
fn output_waits_while_its_file_is_out_of_reach() {
    let run = Run::new();
    fs::create_dir(run.path("here")).unwrap();
    let reporter = run.start_with(Options { json: Some(run.path("here/out.json")), ..run.options() });
    let child = child_of(&reporter);
    fs::rename(run.path("here"), run.path("away")).unwrap();
    reporter.report(race(1));
    child.report(race(2));
    let reporter = Reporter::resume(&reporter.handover(), &[], run.sink(false)).unwrap();
    fs::rename(run.path("away"), run.path("here")).unwrap();
    assert_eq!((child.finish(1), reporter.finish(1)), (CLEAN, found(2)));
    assert_eq!(read_lines(&run.path("here/out.json")).len(), 4);
}

#[test]
fn children_are_merged_and_counted() {
    let run = Run::new();
    let reporter = run.start();
    reporter.report(race(1));
    let child = child_of(&reporter);
    let grandchild = child_of(&child);
    for process in [&grandchild, &child] {
        process.report(race(1));
        process.report(race(2));
        process.limit(Limit::GuessedHandOffs { count: 2 });
        process.limit(Limit::GuessedHandOffs { count: 1 });
        assert_eq!(process.finish(2), CLEAN);
    }
    assert_eq!((run.findings().len(), reports_in(&run.stderr())), (2, 1));
    reporter.poll();
    assert!(run.stderr().contains("`./child`"));
    reporter.report(race(2));
    assert_eq!(reporter.finish(1), found(2));
    let summary = run.summary();
    assert_eq!((run.findings().len(), reports_in(&run.stderr())), (2, 2));
    assert_eq!(summary.causes.iter().map(|cause| cause.count).collect::<Vec<_>>(), [3, 3]);
    assert_eq!((summary.processes, summary.threaded_processes), (3, 2));
    assert_eq!(summary.limits, [Limit::GuessedHandOffs { count: 6 }]);
    assert!(!run.has_spool());
}

#[test]
fn children_that_race_to_report_write_each_cause_once() {
    let run = Run::new();
    let reporter = run.start();
    std::thread::scope(|scope| {
        for child in (0..6).map(|_| child_of(&reporter)) {
            scope.spawn(move || (1..=100).for_each(|line| assert!(child.report(race(line)).is_some())));
        }
    });
    assert_eq!(reporter.finish(1), found(100));
    assert_eq!((run.findings().len(), reports_in(&run.stderr())), (100, 100));
    assert!(run.summary().causes.iter().all(|cause| cause.count == 6));
}

#[test]
fn the_outermost_process_may_exec() {
    for spool_folder in ["spool", "missing"] {
        let run = Run::new();
        let mut reporter =
            run.start_with(Options { spool_folder: Some(run.path(spool_folder)), ..run.options() });
        for _ in 0..3 {
            reporter.report(race(1));
            reporter.report(race(1));
            let _failed_exec = reporter.handover();
            reporter = Reporter::resume(&reporter.handover(), &[], run.sink(false)).unwrap();
        }
        assert_eq!(reporter.finish(1), found(1));
        assert_eq!(
            (reports_in(&run.stderr()), run.summary().causes[0].count, run.has_spool()),
            (1, 6, false)
        );
    }
}

#[test]
fn relayed_text_is_printed_once_across_exec() {
    let run = Run::new();
    let reporter = run.start();
    let child = child_of(&reporter);
    child.report(race(1));
    let handover = reporter.handover();
    child.report(race(2));
    assert_eq!(Reporter::resume(&handover, &[], run.sink(false)).unwrap().finish(1), found(2));
    assert_eq!(reports_in(&run.stderr()), 2);
}

#[test]
fn a_daemon_outlives_the_run() {
    let run = Run::new();
    let reporter = run.start();
    let daemon = child_of(&reporter);
    assert_eq!(reporter.finish(1), CLEAN);
    daemon.report(race(1));
    daemon.report(race(1));
    assert_eq!((daemon.finish(2), run.findings().len(), run.has_spool()), (CLEAN, 1, false));

    let reporter = run.start_with(Options { json: None, ..run.options() });
    let daemon = child_of(&reporter);
    reporter.finish(1);
    daemon.report(race(1));
    assert!(daemon.finish(2).write_failed);
}

#[test]
fn a_replaced_spool_is_left_alone_and_fails_the_run() {
    let run = Run::new();
    let reporter = run.start();
    let child = child_of(&reporter);
    let spool = fs::read_dir(run.path("spool")).unwrap().next().unwrap().unwrap().path();
    fs::write(run.path("other"), "").unwrap();
    fs::rename(run.path("other"), &spool).unwrap();
    child.report(race(1));
    assert!(reporter.finish(1).write_failed);
    assert_eq!(fs::read(spool).unwrap(), b"");
}

#[test]
fn a_crash_is_not_a_finding() {
    let run = Run::new();
    let reporter = run.start();
    for process in [&child_of(&reporter), &reporter] {
        process.crash(Crash::new("SIGSEGV", Some(0), Thread::new(1), vec![frame("main", "/src/bank.c", 3)]));
        assert_eq!(process.finish(1), CLEAN);
    }
    assert_eq!(reports_in(&run.stderr()), 1);
    assert_eq!(
        read_lines(&run.path("out.json")).iter().filter(|line| matches!(line, Line::Crash(_))).count(),
        2
    );
}

/// Runs a parent and a child with a finding each, and returns the number of JSON lines that `read` gets.
fn lines_through(
    path: String,
    run: &Run,
    read: impl FnOnce() -> String + Send,
    close: impl FnOnce(),
) -> usize {
    std::thread::scope(|scope| {
        let reader = scope.spawn(read);
        let reporter = run.start_with(Options { json: Some(path.into()), ..run.options() });
        child_of(&reporter).report(race(1));
        reporter.report(race(2));
        let outcome = reporter.finish(1);
        close();
        assert_eq!(outcome, found(2));
        reader.join().unwrap().lines().map(|line| Line::from_json(line).unwrap()).collect::<Vec<_>>().len()
    })
}

#[test]
fn pipes_fifos_and_devices() {
    let run = Run::new();
    let (mut reader, writer) = std::io::pipe().unwrap();
    let read = move || {
        let mut text = String::new();
        reader.read_to_string(&mut text).unwrap();
        text
    };
    assert_eq!(lines_through(format!("/dev/fd/{}", writer.as_raw_fd()), &run, read, || drop(writer)), 4);

    let fifo = run.path("fifo");
    rustix::fs::mkfifoat(rustix::fs::CWD, &fifo, 0o600.into()).unwrap();
    assert_eq!(
        lines_through(fifo.display().to_string(), &run, || fs::read_to_string(&fifo).unwrap(), || ()),
        4
    );

    assert_eq!(lines_through("/dev/null".to_owned(), &run, String::new, || ()), 0);

    let run = Run::new();
    run.start_with(Options { json: Some("/dev/stderr".into()), ..run.options() }).finish(1);
    assert_eq!(run.stderr().lines().count(), 2);
}
