//! Turns what the detector found into findings, with names for addresses, stacks and threads.
//!
//! Naming reads debug information, so it happens once for each pair of stacks, with the vector state saved.

mod blocks;
mod ending;
mod locking;
mod names;
mod races;
mod snapshot;

use reports::{CauseId, Finding, Kind, What};
use rustc_hash::{FxHashMap, FxHashSet};
use vm::{StackId, ThreadId, with_spare_descriptors, with_vector_state_saved};

pub(crate) use locking::Stuck;
pub(crate) use names::Debuginfod;
pub(crate) use races::Later;

use crate::event::Event;
use crate::lock;

/// Something that a thread did earlier.
#[derive(Clone, Copy)]
pub(crate) struct Step {
    pub what: What,
    pub thread: ThreadId,
    pub stack: StackId,
}

#[derive(Clone, Copy)]
enum Verdict {
    Reported(CauseId),
    /// It is the C library's own business.
    Harmless,
    /// Both sides are generated code, which follows a memory model of its own.
    Generated,
    /// A filter hid it for these threads. It may pass for others.
    Filtered([ThreadId; 2]),
}

/// A cause, with its stacks if occurrences are saved.
type Scene = (CauseId, Option<[StackId; 2]>);

#[derive(Default)]
pub(crate) struct Seen {
    /// By the later stack and the earlier.
    verdicts: FxHashMap<[StackId; 2], Verdict>,
    /// The threads that the reporter has been shown in each scene, for filters that are chosen afterwards.
    witnesses: FxHashSet<(Scene, ThreadId)>,
    blocks: blocks::ReportedBlocks,
    pub findings: u64,
    in_generated_code: u64,
}

impl Seen {
    /// Says whether either thread is new to the scene.
    fn add_witnesses(&mut self, scene: Scene, [a, b]: [ThreadId; 2]) -> bool {
        self.witnesses.insert((scene, a)) | self.witnesses.insert((scene, b))
    }
}

impl Event<'_, '_> {
    /// Reports what `judge` makes of two stacks, unless they have met before.
    fn report_once(
        &mut self,
        earlier: Option<Step>,
        judge: impl FnOnce(&mut Self) -> Result<Finding, Verdict>,
    ) {
        if self.thread.muted > 0 {
            return;
        }
        let detector = self.detector;
        let stacks = [self.guest.stack(), earlier.map_or(StackId::EMPTY, |step| step.stack)];
        let threads = [self.thread.id, earlier.map_or(self.thread.id, |step| step.thread)];
        let saved_stacks = detector.reporter.saves().then_some(stacks);
        let known = lock(&detector.seen).verdicts.get(&stacks).copied();
        match known {
            Some(Verdict::Reported(cause))
                if !lock(&detector.seen).add_witnesses((cause, saved_stacks), threads) =>
            {
                return detector.reporter.repeat(cause, 1);
            }
            Some(Verdict::Reported(_)) => {}
            Some(Verdict::Filtered(pair)) if pair != threads => {}
            Some(_) => return,
            None => {}
        }
        let verdict = self.with_room(|event| match judge(event) {
            Ok(finding) => event.publish(finding).map_or(Verdict::Filtered(threads), Verdict::Reported),
            Err(verdict) => verdict,
        });
        let mut seen = lock(&detector.seen);
        seen.in_generated_code += u64::from(matches!(verdict, Verdict::Generated));
        if let Verdict::Reported(cause) = verdict {
            seen.add_witnesses((cause, saved_stacks), threads);
        }
        if !matches!(known, Some(Verdict::Reported(_))) {
            seen.verdicts.insert(stacks, verdict);
        }
    }

    /// Runs `work`, which may use any library and open files.
    fn with_room<R>(&mut self, work: impl FnOnce(&mut Self) -> R) -> R {
        with_vector_state_saved(|| with_spare_descriptors(|| work(self)))
    }

    fn publish(&mut self, mut finding: Finding) -> Option<CauseId> {
        // A conflict has been named already, by the code that knew its address.
        if !matches!(finding.kind, Kind::DataRace | Kind::UseAfterFree) {
            self.name_by_variables(&mut finding, None);
        }
        let reporter = &self.detector.reporter;
        let cause = reporter.report(finding);
        lock(&self.detector.seen).findings = reporter.errors();
        if reporter.wants_end() {
            self.guest.end_process();
        }
        cause
    }
}
