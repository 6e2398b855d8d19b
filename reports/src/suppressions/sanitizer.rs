//! ThreadSanitizer's syntax: one `kind:pattern` a line.

use serde::{Deserialize, Serialize};

use super::{Glob, Line, Malformed, named, quoted};
use crate::{Event, Finding, Frame, Kind, Memory};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Entry {
    scope: Scope,
    /// `?` is not special, and no text has a NUL.
    pattern: Glob<'\0'>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum Scope {
    Race,
    RaceTop,
    Mutex,
    Deadlock,
    CalledFromLibrary,
}

/// Leaked threads and unsafe signal handlers are not findings of ours.
const KINDS: &[(&str, Option<Scope>)] = &[
    ("race", Some(Scope::Race)),
    ("race_top", Some(Scope::RaceTop)),
    ("mutex", Some(Scope::Mutex)),
    ("deadlock", Some(Scope::Deadlock)),
    ("called_from_lib", Some(Scope::CalledFromLibrary)),
    ("thread", None),
    ("signal", None),
];

/// `None` for an entry that can match nothing here.
pub(super) fn parse((number, line): Line) -> Result<Option<Entry>, Malformed> {
    let known = line.split_once(':').and_then(|(kind, pattern)| Some((named(KINDS, kind)?, pattern.trim())));
    let Some((scope, pattern)) = known else {
        let kinds: Vec<_> = KINDS.iter().map(|(name, _)| format!("`{name}:`")).collect();
        let (kinds, found) = (kinds.join(", "), quoted(line));
        return Err((
            number,
            format!("expected `{{` on a line of its own, or one of {kinds}, but found {found}"),
        ));
    };
    let (start, pattern) = pattern.strip_prefix('^').map_or(("*", pattern), |rest| ("", rest));
    let (pattern, end) = pattern.strip_suffix('$').map_or((pattern, "*"), |rest| (rest, ""));
    if pattern.is_empty() {
        return Err((number, format!("{} has no pattern", quoted(line))));
    }
    Ok(scope.map(|scope| Entry { scope, pattern: format!("{start}{pattern}{end}").into() }))
}

impl Entry {
    pub fn matches(&self, finding: &Finding) -> bool {
        let in_any = |matches: &dyn Fn(&Event) -> bool| finding.events.iter().any(matches);
        let in_stacks = || in_any(&|event| event.stack.iter().any(|frame| self.names(frame)));
        match (self.scope, finding.kind) {
            (Scope::Race, Kind::DataRace | Kind::UseAfterFree) => in_stacks() || self.names_global(finding),
            (Scope::RaceTop, Kind::DataRace | Kind::UseAfterFree) => {
                in_any(&|event| event.stack.first().is_some_and(|frame| self.names(frame)))
            }
            (Scope::Mutex, Kind::Misuse) | (Scope::Deadlock, Kind::LockOrder | Kind::Deadlock) => in_stacks(),
            // A deadlock ends the program, whoever made the calls.
            (Scope::CalledFromLibrary, kind) if kind != Kind::Deadlock => in_any(&|event| {
                let caller = event.stack.iter().position(|frame| !frame.runtime).filter(|&index| index > 0);
                caller.is_some_and(|index| self.pattern.matches(event.stack[index].module.as_deref()))
            }),
            _ => false,
        }
    }

    fn names(&self, frame: &Frame) -> bool {
        self.pattern.matches_function(frame)
            || self.pattern.matches(frame.file.as_deref())
            || self.pattern.matches(frame.module.as_deref())
    }

    /// We name the member that was touched, and the pattern names the variable.
    fn names_global(&self, finding: &Finding) -> bool {
        let Memory::Global { name, .. } = &finding.memory else { return false };
        self.pattern.matches(name.split(['.', '[']).next())
    }
}
