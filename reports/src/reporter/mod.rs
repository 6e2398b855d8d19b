//! The writer: takes a process's findings, and gets each cause to the run's outputs once.
//!
//! Invariant: only the outermost process writes to standard error and to pipes. A child appends to files
//! itself, so that they are complete even if it outlives the run, and relays the rest through the ledger.
//! Whatever is lost shows in some process's [`Outcome`].
//! Gives up: a child that is killed loses its counts of repeats, though not its findings.

mod findings;
mod last_words;
mod state;

use std::env;
use std::ffi::OsString;
use std::fs::File;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::destination::{Channel, Destination};
use crate::ledger::{Bookmark, LARGEST_CARRIED, Ledger};
use crate::output::Output;
use crate::outputs::Outputs;
use crate::tally::Record;
use crate::{
    CauseId, Crash, Error, Finding, Frame, Generate, Header, Limit, Line, Occasion, Options, Outcome,
    Process, Sink, Snapshot, TextFormat, json,
};
use findings::quote_source;
use last_words::LastWords;
use state::{Run, State};

/// Takes the findings of one process. Each method holds an inner lock, so no thread may be inside one
/// when the process forks.
#[derive(Clone)]
pub struct Reporter {
    state: Arc<Mutex<State>>,
    last_words: Arc<LastWords>,
    saves: bool,
}

impl Reporter {
    fn new(state: State) -> Self {
        let last_words = LastWords::new(state.run.outputs.json.as_ref().map(|json| &json.destination));
        last_words.learn_of(state.ledger.spool());
        Self { saves: state.saves(), state: Arc::new(Mutex::new(state)), last_words: Arc::new(last_words) }
    }

    /// In the outermost process, before the program starts. Creates or empties the output files.
    pub fn start(options: Options, sink: Option<Sink>) -> Result<Self, Error> {
        let outputs = Outputs::prepare(&options)?;
        let on_terminal = outputs.text.destination == Destination::StandardError
            && sink.as_ref().is_some_and(|sink| sink.is_terminal);
        let format = TextFormat::of(&options, on_terminal);
        // `/dev/shm` comes first because tests list and clean their temporary folder.
        let spool_folders = match options.spool_folder {
            Some(folder) => vec![folder],
            None => vec!["/dev/shm".into(), "/tmp".into(), env::temp_dir(), ".".into()],
        };
        let rules = Arc::new(options.rules);
        let run = Run {
            outermost: Some(std::process::id()),
            outputs,
            format,
            summarise_clean_run: on_terminal || options.log_file.is_some() || options.valgrind.is_some(),
            suppressions_in_text: options.generate == Generate::InText,
            exit_on_first_error: options.exit_on_first_error,
            valgrind: options.valgrind,
            filter: options.filter,
            small_rules: (json::encode(&rules).len() <= LARGEST_CARRIED / 2).then(|| Arc::clone(&rules)),
            spool_folders: spool_folders.iter().flat_map(std::path::absolute).map(Into::into).collect(),
        };
        let mut state = State::new(run, Process::started_as(&options.command), sink, Ledger::default());
        if state.run.small_rules.is_none() {
            state.ledger.post(Record::Rules(Arc::clone(&rules)));
        }
        state.rules = Some(rules);
        let header = Line::Version(Header::new(std::process::id(), state.process.clone())).to_json();
        if let Some(json) = &mut state.run.outputs.json {
            json.write(&header, state.sink.as_ref()).map_err(Error::new)?;
        }
        state.keep(&header);
        if let Some(opening) = state.run.valgrind.as_ref().map(|manners| manners.opening(&state.process)) {
            state.print(opening);
        }
        Ok(Self::new(state))
    }

    /// Before `exec`, which may still fail: the reporter stays usable. The result has no NUL.
    pub fn handover(&self) -> String {
        let mut state = self.state();
        state.record_counts();
        state.collect();
        if state.is_outermost() {
            for channel in [Channel::Text, Channel::Json, Channel::Suppressions] {
                if let Some(kept) =
                    state.run.outputs.of(channel).map(Output::take_queue).filter(|kept| !kept.is_empty())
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
            .map_err(|error| Error::new(format!("cannot resume the reports after exec: {error}")))?;
        let mut state = State::new(run, Process::started_as(command), sink, Ledger::resume(bookmark));
        if !state.is_outermost() {
            state.sink = None;
        }
        Ok(Self::new(state))
    }

    /// In the parent, before every `fork`, `vfork` or `clone` of a process. The first call creates the file
    /// through which children report, so that a run without children has nothing to leave behind.
    pub fn before_fork(&self) {
        let mut state = self.state();
        if state.is_outermost() {
            state.create_spool();
        }
        self.last_words.learn_of(state.ledger.spool());
        state.ledger.before_fork();
    }

    /// In a child that has its own memory; drops the sink. One that shares its parent's, as after `vfork`,
    /// must not call this, and is known by its pid.
    pub fn after_fork(&self) {
        let mut state = self.state();
        let (mut run, mut ledger) = (state.run.clone(), std::mem::take(&mut state.ledger));
        run.outermost = None;
        ledger.after_fork();
        let (sources, rules) = (std::mem::take(&mut state.sources), state.rules.take());
        *state = State { sources, rules, ..State::new(run, state.process.clone(), None, ledger) };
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
        state.run.outputs.all().filter_map(|output| output.destination.give_to(uid)).collect()
    }

    /// Prints what children have found so far. It costs one `stat`; call it when the guest reaps a child.
    pub fn poll(&self) {
        self.state().collect();
    }

    /// Writes the finding if its cause is new and nothing hides it. Returns the key under which to count
    /// repeats, or `None` if a filter hid it; the same code may then still be reported for other threads.
    pub fn report(&self, finding: Finding) -> Option<CauseId> {
        self.state().report(finding)
    }

    /// How many of the findings given to [`Self::report`] in this process were neither hidden nor known.
    pub fn errors(&self) -> u64 {
        self.state().errors
    }

    /// Whether this process is to end, for `--exit-on-first-error`.
    pub fn wants_end(&self) -> bool {
        let state = self.state();
        state.run.exit_on_first_error && state.errors > 0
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
        state.print(text);
        let _ = state.ledger.flush();
    }

    /// Gives the reason for a failing status that no finding would explain.
    pub fn explain_status(&self, reason: &str) {
        let mut state = self.state();
        state.print(format!("unsnarl: {reason}\n"));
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

    /// Says that this process's program never ran, and why. Call [`Self::finish`] afterwards.
    pub fn not_started(&self, reason: String) {
        let mut state = self.state();
        state.started = false;
        state.ledger.post(Record::NotStarted(reason));
    }

    /// Says that the dynamic loader has given up on the program. Call [`Self::finish`] afterwards.
    pub fn not_loaded(&self) {
        let command = self.state().process.short_command();
        self.not_started(format!("`{command}` could not be loaded; a library may be missing"));
    }

    /// Says that this process is about to die of a fault of unsnarl's. Safe to call in a signal handler, and
    /// from inside any other method.
    pub fn internal_error(&self, reason: &[u8]) {
        self.last_words.say(reason);
    }

    /// Whether occurrences are saved, so that filters may be chosen afterwards.
    pub fn saves(&self) -> bool {
        self.saves
    }

    /// At exit, with the number of threads that the process has had. The outermost process writes the
    /// summary. It needs a free descriptor if output was held up for lack of them.
    pub fn finish(&self, threads: u32) -> Outcome {
        let mut state = self.state();
        if let Some((_, outcome)) = state.outcome.filter(|&(pid, _)| pid == std::process::id()) {
            return outcome;
        }
        state.record_counts();
        if state.started {
            state.ledger.post(Record::Ended { threaded: threads > 1 });
        }
        let outcome = if state.is_outermost() { state.finish_run() } else { state.finish_child() };
        state.outcome = Some((std::process::id(), outcome));
        outcome
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
