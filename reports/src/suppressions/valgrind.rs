//! Valgrind's syntax: a name, a tool and a kind, and frames, between braces.
//!
//! Invariant: entries for Helgrind and for DRD both apply, and those for other tools are skipped. Anyone can
//! write a tool, so a misspelt one is told by its kind being one of ours.

use serde::{Deserialize, Serialize};

use super::frames::Pattern;
use super::{Line, Malformed, named, quoted, without_comment};
use crate::{Finding, Kind, LockKind, Misuse};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Entry {
    scope: Scope,
    frames: Pattern,
}

/// The findings that one of Valgrind's kinds covers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum Scope {
    Race,
    LockOrder,
    Class(Misuse),
    /// To Helgrind, a static mutex that was never locked is not a lock yet.
    BogusUnlock,
    /// Misuse of this kind of object.
    Object(LockKind),
    /// Helgrind calls most mistakes `Misc`, and reports them again when the C library returns an error.
    AnyMisuse,
    MisuseOrDeadlock,
}

const HELGRIND: &[(&str, Scope)] = &[
    ("Race", Scope::Race),
    ("LockOrder", Scope::LockOrder),
    ("UnlockUnlocked", Scope::Class(Misuse::UnlockUnlocked)),
    ("UnlockForeign", Scope::Class(Misuse::UnlockForeign)),
    ("UnlockBogus", Scope::BogusUnlock),
    ("PthAPIerror", Scope::AnyMisuse),
    ("Misc", Scope::MisuseOrDeadlock),
    ("FreeMemLock", Scope::Class(Misuse::FreeLocked)),
    ("Dubious", Scope::Class(Misuse::SignalUnlocked)),
];

const DRD: &[(&str, Scope)] = &[
    ("ConflictingAccess", Scope::Race),
    ("MutexErr", Scope::Object(LockKind::Mutex)),
    ("RwlockErr", Scope::Object(LockKind::Rwlock)),
    ("CondErr", Scope::Object(LockKind::Condition)),
    ("CondDestrErr", Scope::Object(LockKind::Condition)),
    ("CondRaceErr", Scope::Class(Misuse::SignalUnlocked)),
    ("CondWaitErr", Scope::Class(Misuse::ConditionTwoMutexes)),
    ("SemaphoreErr", Scope::Object(LockKind::Semaphore)),
    ("BarrierErr", Scope::Object(LockKind::Barrier)),
    ("HoldtimeErr", Scope::Class(Misuse::HeldTooLong)),
    ("GenericErr", Scope::AnyMisuse),
    ("InvalidThreadId", Scope::Class(Misuse::InvalidThread)),
    ("UnimpHgClReq", Scope::Class(Misuse::UnimplementedAnnotation)),
    ("UnimpDrdClReq", Scope::Class(Misuse::UnimplementedAnnotation)),
];

const TOOLS: &[(&str, &[(&str, Scope)])] = &[("Helgrind", HELGRIND), ("drd", DRD)];
/// Tools that Valgrind once ran, and that have some of the same kinds.
const ANCESTORS: &[&str] = &["ThreadSanitizer", "exp-drd", "Thrcheck"];

/// The nearest of the seven kinds that readers of Helgrind's output know.
pub(crate) fn helgrind_kind(finding: &Finding) -> &'static str {
    match (finding.kind, finding.misuse) {
        (Kind::DataRace | Kind::UseAfterFree, _) => "Race",
        (Kind::LockOrder, _) => "LockOrder",
        (_, Some(Misuse::UnlockUnlocked)) => "UnlockUnlocked",
        (_, Some(Misuse::UnlockForeign)) => "UnlockForeign",
        (_, Some(Misuse::UnlockInvalid)) => "UnlockBogus",
        (_, Some(Misuse::CallFailed)) => "PthAPIerror",
        _ => "Misc",
    }
}

/// Reads the entry whose `{` is on line `start`, and gives its name. `None` if it is for other tools.
pub(super) fn parse<'a>(
    start: usize,
    lines: &mut impl Iterator<Item = Line<'a>>,
) -> Result<Option<(&'a str, Entry)>, Malformed> {
    let mut body = Vec::new();
    loop {
        // A name is free text, so a `#` in it starts no comment.
        let line = lines
            .next()
            .map(|(number, line)| (number, if body.is_empty() { line } else { without_comment(line) }));
        match line {
            Some((_, "}")) => break,
            Some((_, "{")) | None => return Err((start, "this entry has no closing `}`".to_owned())),
            Some(line) => body.push(line),
        }
    }
    let [(_, name), (number, heading), ref frames @ ..] = body[..] else {
        return Err((start, "an entry needs a name, a line such as `Helgrind:Race`, and frames".to_owned()));
    };
    let is_frame = |tools: &str| ["fun", "obj", "src"].contains(&tools);
    let Some((tools, kind)) = heading.split_once(':').filter(|(tools, _)| !is_frame(tools)) else {
        let found = quoted(heading);
        return Err((
            number,
            format!("expected a line such as `Helgrind:Race` after the name, but found {found}"),
        ));
    };
    let ours: Vec<_> = tools.split(',').filter_map(|tool| named(TOOLS, tool)).collect();
    if ours.is_empty() {
        let owner = TOOLS.iter().find(|(_, kinds)| named(kinds, kind).is_some());
        let is_ancestor = |tool: &str| ANCESTORS.iter().any(|known| known.eq_ignore_ascii_case(tool.trim()));
        return match owner.filter(|_| !tools.split(',').any(is_ancestor)) {
            Some((tool, _)) => {
                Err((number, format!("{} is a kind of `{tool}`, not of {}", quoted(kind), quoted(tools))))
            }
            None => Ok(None),
        };
    }
    let scope = ours.iter().find_map(|kinds| named(kinds, kind)).ok_or_else(|| {
        let kinds: Vec<_> = ours[0].iter().map(|(name, _)| *name).collect();
        (number, format!("unknown kind {}; this tool has {}", quoted(kind), kinds.join(", ")))
    })?;
    Ok(Some((name, Entry { scope, frames: Pattern::parse(number, frames)? })))
}

impl Entry {
    pub fn matches(&self, finding: &Finding) -> bool {
        self.scope.covers(finding) && finding.events.iter().any(|event| self.frames.matches(event))
    }
}

impl Scope {
    fn covers(self, finding: &Finding) -> bool {
        match (self, finding.kind) {
            (Self::Race, Kind::DataRace | Kind::UseAfterFree)
            | (Self::LockOrder, Kind::LockOrder)
            | (Self::AnyMisuse, Kind::Misuse)
            | (Self::MisuseOrDeadlock, Kind::Misuse | Kind::Deadlock) => true,
            (Self::Class(class), Kind::Misuse) => finding.misuse == Some(class),
            (Self::BogusUnlock, _) => {
                matches!(finding.misuse, Some(Misuse::UnlockInvalid | Misuse::UnlockUnlocked))
            }
            (Self::Object(wanted), Kind::Misuse) => {
                // To DRD, a spin lock is a mutex.
                let as_drd = |kind| if kind == LockKind::Spinlock { LockKind::Mutex } else { kind };
                finding.events.iter().flat_map(|event| &event.lock).any(|lock| as_drd(lock.kind) == wanted)
            }
            _ => false,
        }
    }
}
