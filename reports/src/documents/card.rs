//! Findings, crashes and snapshots in one shape, so that each document has only that to render.
//!
//! Invariant: the phrases are those of the text report.

use std::collections::{BTreeMap, HashMap};

use crate::text::wording;
use crate::{Crash, Event, Finding, Frame, HeldLock, Memory, Occasion, Process, Report, Snapshot, Thread};

pub(super) struct Card<'a> {
    /// A finding's kind, `crash`, `timeout` or `snapshot`.
    pub tag: &'static str,
    pub headline: String,
    pub pid: u32,
    pub process: &'a Process,
    pub finding: Option<&'a Finding>,
    pub count: u64,
    pub steps: Vec<Step<'a>>,
    pub notes: Vec<Note<'a>>,
    pub hints: Vec<String>,
}

/// What one thread does.
pub(super) struct Step<'a> {
    pub label: String,
    pub thread: &'a Thread,
    pub stack: &'a [Frame],
    pub locks_held: Option<&'a [HeldLock]>,
}

pub(super) struct Note<'a> {
    pub text: String,
    pub stack: &'a [Frame],
}

impl<'a> Step<'a> {
    fn of(label: String, event: &'a Event) -> Self {
        Self { label, thread: &event.thread, stack: &event.stack, locks_held: event.locks_held.as_deref() }
    }

    /// Each lock that the thread holds, and where it took it.
    pub fn holdings(&self) -> impl Iterator<Item = Note<'a>> + use<'a> {
        let note = |held: &'a HeldLock| Note {
            text: format!("holding {}", wording::lock_with_mode(&held.lock)),
            stack: &held.stack,
        };
        self.locks_held.into_iter().flatten().map(note)
    }
}

impl<'a> Card<'a> {
    /// The new findings, then those in the baseline, then what is not a finding.
    pub fn all(report: &'a Report) -> impl Iterator<Item = Self> {
        let findings = Self::findings(report).into_iter();
        findings.map(|(finding, count)| Self::of_finding(finding, count)).chain(Self::others(report))
    }

    /// Each with its count.
    pub fn findings(report: &'a Report) -> Vec<(&'a Finding, u64)> {
        let counts: HashMap<_, _> =
            report.summary.causes.iter().map(|cause| (cause.id, cause.count)).collect();
        let known = report.findings.iter().filter(|finding| finding.baseline);
        let counted = |finding: &'a Finding| (finding, counts.get(&finding.id).copied().unwrap_or(1));
        report.new_findings().chain(known).map(counted).collect()
    }

    pub fn others(report: &'a Report) -> impl Iterator<Item = Self> {
        report.crashes.iter().map(Self::of_crash).chain(report.snapshots.iter().map(Self::of_snapshot))
    }

    fn new(
        tag: &'static str,
        headline: String,
        pid: u32,
        process: &'a Process,
        steps: Vec<Step<'a>>,
    ) -> Self {
        Self { tag, headline, pid, process, finding: None, count: 1, steps, notes: vec![], hints: vec![] }
    }

    pub fn of_finding(finding: &'a Finding, count: u64) -> Self {
        let step = |(index, event)| Step::of(wording::event_label(finding, index), event);
        let steps = finding.events.iter().enumerate().map(step).collect();
        let allocation = if let Memory::Heap { stack, .. } = &finding.memory { &stack[..] } else { &[] };
        let memory = wording::memory_description(finding)
            .map(|description| Note { text: format!("the memory is {description}"), stack: allocation });
        let facts = wording::lock_viewpoints(finding)
            .into_iter()
            .chain(finding.notes.clone())
            .map(|text| Note { text, stack: &[] });
        let seed = finding.seed.map(|seed| format!("`--sched random --seed {seed}` shows this again"));
        Self {
            finding: Some(finding),
            count,
            notes: memory.into_iter().chain(facts).collect(),
            hints: wording::hint(finding).into_iter().chain(seed).collect(),
            ..Self::new(finding.kind.name(), finding.headline(), finding.pid, &finding.process, steps)
        }
    }

    fn of_crash(crash: &'a Crash) -> Self {
        let step =
            Step { label: crash.label(), thread: &crash.thread, stack: &crash.stack, locks_held: None };
        Self::new("crash", crash.headline(), crash.pid, &crash.process, vec![step])
    }

    fn of_snapshot(snapshot: &'a Snapshot) -> Self {
        let steps = snapshot.threads.iter().map(|state| {
            Step::of(
                format!("{} {}", wording::thread_name(&state.event.thread), state.activity()),
                &state.event,
            )
        });
        let tag = if snapshot.occasion == Occasion::Timeout { "timeout" } else { "snapshot" };
        Self::new(tag, snapshot.headline(), snapshot.pid, &snapshot.process, steps.collect())
    }

    pub fn is_in_baseline(&self) -> bool {
        self.finding.is_some_and(|finding| finding.baseline)
    }

    /// Each thread once, by number.
    pub fn threads(&self) -> impl Iterator<Item = &'a Thread> + use<'a> {
        let threads: BTreeMap<_, _> =
            self.steps.iter().rev().map(|step| (step.thread.id, step.thread)).collect();
        threads.into_values()
    }

    /// Where each thread came from.
    pub fn origins(&self) -> impl Iterator<Item = Note<'a>> + use<'a> {
        self.threads()
            .filter_map(|thread| Some(Note { text: wording::origin(thread)?, stack: &thread.creation_stack }))
    }
}
