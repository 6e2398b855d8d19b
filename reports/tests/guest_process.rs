//! What a guest can do to the process that the reporter lives in. Each test changes state that is
//! process-wide, so it runs its body in a copy of this program.

mod support;

use std::env;
use std::fs::{self, File};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::process::Command;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use support::*;
use unsnarl_reports::*;

const INNER: &str = "UNSNARL_TEST_INNER";

fn copy_of_this_test() -> Command {
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["--exact", std::thread::current().name().unwrap()]).env(INNER, "");
    command
}

fn succeeds(command: &mut Command) {
    let output = command.output().unwrap();
    let text = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && text.contains("1 passed"), "{text}");
}

fn isolated(body: impl FnOnce()) {
    if env::var_os(INNER).is_some() { body() } else { succeeds(&mut copy_of_this_test()) }
}

fn use_every_descriptor(hard_limit: Option<u64>) -> Vec<File> {
    setrlimit(Resource::Nofile, Rlimit { current: Some(16), maximum: hard_limit }).unwrap();
    std::iter::from_fn(|| File::open("/dev/null").ok()).collect()
}

#[test]
fn no_descriptor_is_held_and_the_folder_may_change() {
    isolated(|| {
        let run = Run::new();
        let descriptors = || fs::read_dir("/proc/self/fd").unwrap().count();
        let before = descriptors();
        env::set_current_dir(run.folder.path()).unwrap();
        let reporter = run.start_with(Options { json: Some("out.json".into()), ..run.options() });
        env::set_current_dir("/").unwrap();
        child_of(&reporter).report(race(1));
        reporter.report(race(2));
        assert_eq!((descriptors(), run.findings().len()), (before, 2));
    });
}

#[test]
fn the_soft_limit_is_used_up() {
    isolated(|| {
        let run = Run::new();
        let reporter = run.start();
        let files = use_every_descriptor(getrlimit(Resource::Nofile).maximum);
        child_of(&reporter).report(race(1));
        assert_eq!(reporter.finish(1), Outcome { findings: 1, ..Outcome::default() });
        assert_eq!(getrlimit(Resource::Nofile).current, Some(16));
        drop(files);
        assert_eq!(run.findings().len(), 1);
    });
}

#[test]
fn the_hard_limit_is_used_up_for_a_while() {
    isolated(|| {
        let run = Run::new();
        let reporter = run.start();
        let child = child_of(&reporter);
        let mut files = use_every_descriptor(Some(16));
        reporter.report(race(1));
        child.report(race(2));
        files.pop();
        assert!(!child.finish(1).write_failed);
        assert_eq!(reporter.finish(1), Outcome { findings: 2, ..Outcome::default() });
        drop(files);
        assert_eq!(run.findings().len(), 2);
    });
}

#[test]
fn a_limit_on_file_sizes_raises_no_signal() {
    isolated(|| {
        let run = Run::new();
        let reporter = run.start();
        setrlimit(Resource::Fsize, Rlimit { current: Some(0), maximum: Some(0) }).unwrap();
        assert!(reporter.finish(1).write_failed);
    });
}

#[test]
fn root_becomes_another_user() {
    isolated(|| {
        if !rustix::process::geteuid().is_root() {
            return;
        }
        let run = Run::new();
        fs::set_permissions(run.folder.path(), fs::Permissions::from_mode(0o755)).unwrap();
        let reporter = run.start();
        let child = child_of(&reporter);
        child.before_user_change(65534);
        // The system call changes the calling thread alone.
        let as_nobody = move || {
            rustix::thread::set_thread_uid(rustix::process::Uid::from_raw(65534)).unwrap();
            child.report(race(1));
            child.finish(1)
        };
        assert!(!std::thread::spawn(as_nobody).join().unwrap().write_failed);
        assert_eq!((run.findings().len(), fs::metadata(run.path("out.json")).unwrap().uid()), (1, 65534));
        assert_eq!(reporter.finish(1), Outcome { findings: 1, ..Outcome::default() });
    });
}

#[test]
fn a_process_with_another_pid_is_a_child() {
    if let Ok(handover) = env::var(INNER) {
        let child = Reporter::resume(&handover, &[], None).unwrap();
        child.report(race(1));
        return assert_eq!(child.finish(2), Outcome::default());
    }
    let run = Run::new();
    let reporter = run.start();
    reporter.before_fork();
    succeeds(copy_of_this_test().env(INNER, reporter.handover()));
    assert_eq!(reporter.finish(1).findings, 1);
    assert_ne!(run.findings()[0].pid, std::process::id());
}

#[test]
fn no_color_is_respected() {
    if env::var_os(INNER).is_none() {
        for value in ["", "1"] {
            succeeds(copy_of_this_test().env("NO_COLOR", value).env("TERM", "xterm"));
        }
        return;
    }
    let run = Run::new();
    Reporter::start(run.options(), run.sink(true)).unwrap().report(race(1));
    assert_eq!(run.stderr().contains('\x1b'), env::var("NO_COLOR").unwrap().is_empty());
}
