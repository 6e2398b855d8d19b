//! Builders for findings, and a run whose outputs can be inspected.

#![allow(dead_code, reason = "each test file uses its own part")]

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use tempfile::TempDir;
use unsnarl_reports::*;

pub fn frame(function: &str, file: &str, line: u32) -> Frame {
    Frame { module: Some("/build/bank".into()), ..Frame::new(function, file, line) }
}

pub fn libc(function: &str) -> Frame {
    let module = Some("/lib/libc.so.6".into());
    Frame { function: Some(function.into()), module, offset: 0x891f4, runtime: true, ..Frame::default() }
}

pub fn access(what: What, thread: u32, stack: Stack) -> Event {
    Event::new(what, Thread::new(thread), stack).at(0x4040, 4)
}

pub fn race_between(later: Stack, earlier: Stack) -> Finding {
    Finding::data_race(access(What::Write, 2, later), access(What::Read, 3, earlier), Memory::Unknown)
}

/// A race whose cause is decided by `line`.
pub fn race(line: u32) -> Finding {
    race_between(vec![frame("add", "/src/bank.c", line)], vec![frame("show", "/src/bank.c", 1000)])
}

pub struct Run {
    pub folder: TempDir,
    stderr: Arc<Mutex<Vec<u8>>>,
}

impl Run {
    pub fn new() -> Self {
        let run = Self { folder: TempDir::new().unwrap(), stderr: Arc::default() };
        fs::create_dir(run.path("spool")).unwrap();
        run
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn options(&self) -> Options {
        Options {
            json: Some(self.path("out.json")),
            command: vec!["./bank".into()],
            spool_folder: Some(self.path("spool")),
            ..Options::default()
        }
    }

    pub fn sink(&self, is_terminal: bool) -> Option<Sink> {
        let stderr = Arc::clone(&self.stderr);
        Some(Sink::new(is_terminal, move |bytes| {
            stderr.lock().unwrap().extend(bytes);
            Ok(())
        }))
    }

    pub fn start(&self) -> Reporter {
        self.start_with(self.options())
    }

    pub fn start_with(&self, options: Options) -> Reporter {
        Reporter::start(options, self.sink(false)).unwrap()
    }

    pub fn stderr(&self) -> String {
        String::from_utf8(self.stderr.lock().unwrap().clone()).unwrap()
    }

    pub fn findings(&self) -> Vec<Finding> {
        let finding = |line| if let Line::Finding(finding) = line { Some(finding) } else { None };
        read_lines(&self.path("out.json")).into_iter().filter_map(finding).collect()
    }

    pub fn summary(&self) -> Summary {
        let summary = |line| if let Line::Summary(summary) = line { Some(summary) } else { None };
        read_lines(&self.path("out.json")).into_iter().find_map(summary).unwrap()
    }

    pub fn has_spool(&self) -> bool {
        fs::read_dir(self.path("spool")).unwrap().next().is_some()
    }
}

pub fn read_lines(path: &Path) -> Vec<Line> {
    fs::read_to_string(path).unwrap().lines().map(|line| Line::from_json(line).unwrap()).collect()
}

/// A child's reporter, as it is after `fork` and `exec`.
pub fn child_of(parent: &Reporter) -> Reporter {
    parent.before_fork();
    let child = Reporter::resume(&parent.handover(), &["./child".into()], None).unwrap();
    child.after_fork();
    child
}
