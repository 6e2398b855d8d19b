//! Filters by thread and by module.
//!
//! Invariant: the verdict depends on the finding's data alone, so it is the same live and afterwards.

use serde::{Deserialize, Serialize};
use wildmatch::WildMatch;

use crate::frame::{base_name, without_parameters};
use crate::{Event, Finding};

/// The patterns of the four options. A glob has `*` and `?`; every other character stands for itself, so
/// `operator[]` needs no escapes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Filter {
    pub threads: Vec<String>,
    pub exclude_threads: Vec<String>,
    pub modules: Vec<String>,
    pub exclude_modules: Vec<String>,
}

impl Filter {
    pub fn keeps(&self, finding: &Finding) -> bool {
        passes(&finding.events, &self.threads, &self.exclude_threads, thread_matches)
            && passes(&finding.events, &self.modules, &self.exclude_modules, module_matches)
    }
}

fn passes(events: &[Event], keep: &[String], exclude: &[String], matches: fn(&str, &Event) -> bool) -> bool {
    let any_of = |patterns: &[String], event| patterns.iter().any(|pattern| matches(pattern, event));
    let kept = keep.is_empty() || events.iter().any(|event| any_of(keep, event));
    let excluded = !events.is_empty() && events.iter().all(|event| any_of(exclude, event));
    kept && !excluded
}

fn thread_matches(pattern: &str, event: &Event) -> bool {
    let thread = &event.thread;
    if let Ok(id) = pattern.parse::<u32>() {
        return id == thread.id;
    }
    let start = thread.start_function.as_deref();
    let glob = WildMatch::new(pattern);
    // `*` matches a thread that has no name too.
    [thread.name.as_deref().or(Some("")), start, start.map(without_parameters)]
        .into_iter()
        .flatten()
        .any(|name| glob.matches(name))
}

fn module_matches(pattern: &str, event: &Event) -> bool {
    let frame = event.stack.iter().find(|frame| !frame.runtime).or(event.stack.first());
    let glob = WildMatch::new(pattern);
    frame
        .and_then(|frame| frame.module.as_deref())
        .is_some_and(|path| glob.matches(path) || glob.matches(base_name(path)))
}
