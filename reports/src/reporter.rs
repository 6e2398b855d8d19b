//! The writer: takes a process's findings, and gets each cause to the run's outputs once.
//!
//! Invariant: only the outermost process writes to standard error and to pipes. A child appends to files
//! itself, so that they are complete even if it outlives the run, and relays the rest through the ledger.
//! Whatever is lost shows in some process's [`Outcome`].
//! Gives up: a child that is killed loses its counts of repeats, though not its findings.

use std::collections::{HashMap, HashSet};
use std::env;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::ErrorKind;
use std::sync::{Mutex, MutexGuard, PoisonError};

use serde::{Deserialize, Serialize};

use crate::destination::{Channel, Destination};
use crate::frame::site_index;
use crate::ledger::{Bookmark, Ledger};
use crate::output::Output;
use crate::source::Sources;
use crate::tally::Record;
use crate::text::TextFormat;
use crate::{
    Cause, CauseId, Crash, FORMAT_VERSION, Filter, Finding, Frame, Header, Limit, Line, Occasion, Options,
    Outcome, Process, Sink, Snapshot, json, text_from_bytes,
};

/// One line, ready to print after `unsnarl: `.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

/// Takes the findings of one process. Each method holds an inner lock, so no thread may be inside one
/// when the process forks.
pub struct Reporter(Mutex<State>);

/// What the outermost process decides for the whole run.
#[derive(Clone, Serialize, Deserialize)]
struct Run {
    /// The outermost process. A child forgets it, since it may get the same number in a new namespace.
    outermost: Option<u32>,
    text: Output,
    json: Option<Output>,
    format: TextFormat,
    summarise_clean_run: bool,
    filter: Filter,
    spool_folders: Vec<OsString>,
}

struct State {
    run: Run,
    process: Process,
    sink: Option<Sink>,
    ledger: Ledger,
    sources: Sources,
    /// The causes that this process has recorded, each with the repeats that it has not.
    repeats: HashMap<CauseId, u64>,
    hidden: HashSet<CauseId>,
    /// The limits that this process has recorded, and the counts that it has not.
    limits: Vec<Limit>,
    unrecorded_limits: Vec<Limit>,
    /// A finding of this child is in no file, and depends on the outermost process to be seen.
    only_relayed: bool,
    /// With the pid that finished, since a `vfork` child finishes in its parent's memory.
    outcome: Option<(u32, Outcome)>,
}

impl Reporter {
    /// In the outermost process, before the program starts. Creates or empties the output files.
    pub fn start(options: Options, sink: Option<Sink>) -> Result<Self, Error> {
        let prepare =
            |path: &Option<_>| Option::as_deref(path).map(Output::prepare).transpose().map_err(Error);
        let text = prepare(&options.log_file)?.unwrap_or_else(Output::standard_error);
        let json = prepare(&options.json)?;
        let on_terminal = text.destination == Destination::StandardError
            && sink.as_ref().is_some_and(|sink| sink.is_terminal);
        // `/dev/shm` comes first because tests list and clean their temporary folder.
        let spool_folders = match options.spool_folder {
            Some(folder) => vec![folder],
            None => vec!["/dev/shm".into(), "/tmp".into(), env::temp_dir(), ".".into()],
        };
        let run = Run {
            outermost: Some(std::process::id()),
            text,
            json,
            format: TextFormat {
                colour: on_terminal && colour_is_wanted(),
                show_runtime_frames: options.show_runtime_frames,
            },
            summarise_clean_run: on_terminal || options.log_file.is_some(),
            filter: options.filter,
            spool_folders: spool_folders.iter().flat_map(std::path::absolute).map(Into::into).collect(),
        };
        let mut state = State::new(run, describe_process(&options.command), sink, Ledger::default());
        if let Some(json) = &mut state.run.json {
            let header = Header {
                version: FORMAT_VERSION,
                unsnarl: env!("CARGO_PKG_VERSION").to_owned(),
                pid: std::process::id(),
                process: state.process.clone(),
            };
            json.write(&Line::Version(header).to_json(), state.sink.as_ref()).map_err(Error)?;
        }
        Ok(Self(Mutex::new(state)))
    }

    /// Before `exec`, which may still fail: the reporter stays usable. The result has no NUL.
    pub fn handover(&self) -> String {
        let mut state = self.state();
        state.record_counts();
        state.collect();
        if state.is_outermost() {
            for channel in [Channel::Text, Channel::Json] {
                if let Some(kept) =
                    state.run.output(channel).map(Output::take_queue).filter(|kept| !kept.is_empty())
                {
                    state.ledger.post(Record::Relay(channel, kept));
                }
            }
            if !state.ledger.backlog().is_empty() {
                state.create_spool();
            }
        }
        let _ = state.ledger.flush();
        json::encode(&(&state.run, state.ledger.bookmark()))
    }

    /// After `exec`, with the new program's command line. A child's sink is ignored.
    pub fn resume(handover: &str, command: &[OsString], sink: Option<Sink>) -> Result<Self, Error> {
        let (run, bookmark): (Run, Bookmark) = serde_json::from_str(handover)
            .map_err(|error| Error(format!("cannot resume the reports after exec: {error}")))?;
        let mut state = State::new(run, describe_process(command), sink, Ledger::resume(bookmark));
        if !state.is_outermost() {
            state.sink = None;
        }
        Ok(Self(Mutex::new(state)))
    }

    /// In the parent, before every `fork`, `vfork` or `clone` of a process. The first call creates the file
    /// through which children report, so that a run without children has nothing to leave behind.
    pub fn before_fork(&self) {
        let mut state = self.state();
        if state.is_outermost() {
            state.create_spool();
        }
        state.ledger.before_fork();
    }

    /// In a child that has its own memory; drops the sink. One that shares its parent's, as after `vfork`,
    /// must not call this, and is known by its pid.
    pub fn after_fork(&self) {
        let mut state = self.state();
        let (mut run, mut ledger) = (state.run.clone(), std::mem::take(&mut state.ledger));
        run.outermost = None;
        ledger.after_fork();
        let sources = std::mem::take(&mut state.sources);
        *state = State { sources, ..State::new(run, state.process.clone(), None, ledger) };
    }

    /// Before the guest's `setuid` and its kin, with the new effective user. While the process is still
    /// root, the files that unsnarl made are given to that user, who could not write to them otherwise.
    /// While the files returned stay open, under any number, they are reached even if their folder is not.
    pub fn before_user_change(&self, uid: u32) -> Vec<File> {
        // To `setresuid`, -1 means "no change".
        if !rustix::process::geteuid().is_root() || uid == 0 || uid == u32::MAX {
            return Vec::new();
        }
        let state = self.state();
        state.ledger.give_to(uid);
        state
            .run
            .json
            .iter()
            .chain([&state.run.text])
            .filter_map(|output| output.destination.give_to(uid))
            .collect()
    }

    /// Prints what children have found so far. It costs one `stat`; call it when the guest reaps a child.
    pub fn poll(&self) {
        self.state().collect();
    }

    /// Writes the finding if its cause is new. Returns the cause, or `None` if a filter hid the finding;
    /// the same code may then still be reported for other threads.
    pub fn report(&self, finding: Finding) -> Option<CauseId> {
        self.state().report(finding)
    }

    /// Counts further occurrences of a cause that [`Self::report`] returned, without building a finding.
    pub fn repeat(&self, cause: CauseId, times: u64) {
        let mut state = self.state();
        let count = state.repeats.entry(cause).or_default();
        *count = count.saturating_add(times);
    }

    /// Adds a note to the summary. A new one is recorded at once, so it survives an `exec` that runs natively.
    pub fn limit(&self, note: Limit) {
        if note.is_empty() {
            return;
        }
        let mut state = self.state();
        if note.clone().merge_into(&mut state.limits) {
            state.ledger.post(Record::Limit(note));
            let _ = state.ledger.flush();
        } else {
            note.merge_into(&mut state.unrecorded_limits);
        }
    }

    /// Writes what the program itself asked to have in the text, with a stack unless that is empty.
    pub fn message(&self, message: &str, stack: &[Frame]) {
        let mut state = self.state();
        let text = state.run.format.message(message, stack);
        state.deliver(Channel::Text, text);
        let _ = state.ledger.flush();
    }

    /// Writes the guest's crash. Call [`Self::finish`] afterwards.
    pub fn crash(&self, mut crash: Crash) {
        let mut state = self.state();
        (crash.pid, crash.process) = (std::process::id(), state.process.clone());
        quote_source(&mut crash.stack, &mut state.sources);
        let text = state.run.format.crash(&crash, !state.is_outermost());
        state.announce(&Line::Crash(crash), text, true);
    }

    /// Writes what every thread of this process is doing.
    pub fn snapshot(&self, mut snapshot: Snapshot) {
        let mut state = self.state();
        (snapshot.pid, snapshot.process) = (std::process::id(), state.process.clone());
        let text = state.run.format.snapshot(&snapshot, !state.is_outermost());
        let by_signal = snapshot.occasion == Occasion::Signal;
        state.announce(&Line::Snapshot(snapshot), text, by_signal);
    }

    /// At exit, with the number of threads that the process has had. The outermost process writes the
    /// summary. It needs a free descriptor if output was held up for lack of them.
    pub fn finish(&self, threads: u32) -> Outcome {
        let mut state = self.state();
        if let Some((_, outcome)) = state.outcome.filter(|&(pid, _)| pid == std::process::id()) {
            return outcome;
        }
        state.record_counts();
        state.ledger.post(Record::Ended { threaded: threads > 1 });
        let outcome = if state.is_outermost() { state.finish_run() } else { state.finish_child() };
        state.outcome = Some((std::process::id(), outcome));
        outcome
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Run {
    fn output(&mut self, channel: Channel) -> Option<&mut Output> {
        match channel {
            Channel::Text => Some(&mut self.text),
            Channel::Json => self.json.as_mut(),
        }
    }
}

impl State {
    fn new(run: Run, process: Process, sink: Option<Sink>, ledger: Ledger) -> Self {
        Self {
            run,
            process,
            sink,
            ledger,
            sources: Sources::default(),
            repeats: HashMap::new(),
            hidden: HashSet::new(),
            limits: Vec::new(),
            unrecorded_limits: Vec::new(),
            only_relayed: false,
            outcome: None,
        }
    }

    fn is_outermost(&self) -> bool {
        self.run.outermost == Some(std::process::id())
    }

    fn create_spool(&mut self) {
        self.ledger.create_spool(&self.run.spool_folders);
    }

    fn report(&mut self, mut finding: Finding) -> Option<CauseId> {
        let id = CauseId::of(&finding, &mut self.sources);
        if !self.run.filter.keeps(&finding) {
            if self.hidden.insert(id) {
                self.ledger.post(Record::Hidden(id));
            }
            return None;
        }
        if let Some(count) = self.repeats.get_mut(&id) {
            *count = count.saturating_add(1);
            return Some(id);
        }
        self.repeats.insert(id, 0);
        let first =
            self.ledger.claim(Cause { id, kind: finding.kind, headline: finding.headline(), count: 1 });
        self.collect();
        if first {
            (finding.id, finding.pid, finding.process) = (id, std::process::id(), self.process.clone());
            finding.events.iter_mut().for_each(|event| quote_source(&mut event.stack, &mut self.sources));
            let text = self.run.format.finding(&finding, !self.is_outermost());
            // JSON goes first, since standard error may block.
            let in_json = self.deliver(Channel::Json, Line::Finding(finding).to_json());
            let in_text = self.deliver(Channel::Text, text);
            self.only_relayed |= !in_json && !in_text;
            let _ = self.ledger.flush();
        }
        Some(id)
    }

    /// Writes something that is not a finding.
    fn announce(&mut self, line: &Line, text: String, by_signal: bool) {
        self.collect();
        self.deliver(Channel::Json, line.to_json());
        // Test suites crash and kill children on purpose, and then compare standard error.
        if !by_signal || self.is_outermost() || self.run.text.destination != Destination::StandardError {
            self.deliver(Channel::Text, text);
        }
        let _ = self.ledger.flush();
    }

    /// Returns false if there is no such output, or if the text was left to the outermost process.
    fn deliver(&mut self, channel: Channel, text: String) -> bool {
        let outermost = self.is_outermost();
        let Some(output) = self.run.output(channel) else { return false };
        if outermost {
            if let Err(error) = output.write(&text, self.sink.as_ref()) {
                self.ledger.post(Record::WriteError(error));
            }
            return true;
        }
        let written = output.destination.is_shared() && output.destination.write(&text, None).is_ok();
        if !written {
            self.ledger.post(Record::Relay(channel, text));
        }
        written
    }

    /// In the outermost process, writes what children have relayed.
    fn collect(&mut self) {
        if self.is_outermost() {
            // What cannot be read now is read, or counted as lost, at the end.
            let _ = self.ledger.catch_up();
            for (channel, text) in self.ledger.take_relays() {
                self.deliver(channel, text);
            }
        }
    }

    fn record_counts(&mut self) {
        for (&id, count) in self.repeats.iter_mut().filter(|(_, count)| **count > 0) {
            self.ledger.post(Record::Repeated(id, std::mem::take(count)));
        }
        self.unrecorded_limits.drain(..).for_each(|limit| self.ledger.post(Record::Limit(limit)));
    }

    fn finish_child(&mut self) -> Outcome {
        let write_failed = match self.ledger.flush() {
            Ok(()) => false,
            // A daemon has outlived the run. Nothing counts its findings, but a file may hold them.
            Err(error) if error.kind() == ErrorKind::NotFound => self.only_relayed,
            Err(_) => {
                let unsent = |record: &Record| {
                    matches!(record, Record::Found(_) | Record::Relay(..) | Record::WriteError(_))
                };
                self.ledger.backlog().iter().any(unsent)
            }
        };
        Outcome { findings: 0, write_failed }
    }

    fn finish_run(&mut self) -> Outcome {
        self.ledger.close();
        self.collect();
        let mut summary = self.ledger.summary();
        let sink = self.sink.as_ref();
        if let Some(json) = &mut self.run.json
            && let Err(error) = json.close(&Line::Summary(summary.clone()).to_json(), sink)
            && !summary.write_errors.contains(&error)
        {
            summary.write_errors.push(error);
        }
        let wanted = self.run.summarise_clean_run || summary.findings > 0 || !summary.write_errors.is_empty();
        let text = if wanted { self.run.format.summary(&summary) } else { String::new() };
        if let Err(error) = self.run.text.close(&text, sink)
            && !summary.write_errors.contains(&error)
        {
            summary.write_errors.push(error);
        }
        let write_failed = !summary.write_errors.is_empty();
        // A failing status needs its reason where the user will see it, and the log may be what failed.
        if write_failed && self.run.text.destination != Destination::StandardError {
            let _ = Destination::StandardError.write(&self.run.format.summary(&summary), sink);
        }
        Outcome { findings: summary.findings, write_failed }
    }
}

fn quote_source(stack: &mut [Frame], sources: &mut Sources) {
    if let Some(frame) = site_index(stack).map(|index| &mut stack[index])
        && frame.source.is_none()
    {
        frame.source = sources.line(frame).map(|line| line.text);
    }
}

fn describe_process(command: &[OsString]) -> Process {
    let text = |name: &OsStr| text_from_bytes(name.as_encoded_bytes());
    Process {
        command: command.iter().map(|argument| text(argument)).collect(),
        folder: env::current_dir().map(|folder| text(folder.as_os_str())).unwrap_or_default(),
    }
}

fn colour_is_wanted() -> bool {
    env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
        && env::var_os("TERM").is_none_or(|term| term != "dumb")
}
