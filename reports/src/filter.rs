//! Filters by thread, module, kind, file and function.
//!
//! Invariant: the verdict depends on the finding's data alone, so it is the same live and afterwards.

use serde::{Deserialize, Serialize};
use wildmatch::WildMatch;

use crate::frame::{base_name, without_parameters};
use crate::text::concise;
use crate::{Event, Finding, Frame, Kind};

/// The patterns of the options. A glob has `*` and `?`; every other character stands for itself, so
/// `operator[]` needs no escapes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Filter {
    pub threads: Vec<String>,
    pub exclude_threads: Vec<String>,
    pub modules: Vec<String>,
    pub exclude_modules: Vec<String>,
    pub kinds: Vec<Kind>,
    pub exclude_kinds: Vec<Kind>,
    pub files: Vec<String>,
    pub functions: Vec<String>,
}

impl Filter {
    pub fn keeps(&self, finding: &Finding) -> bool {
        (self.kinds.is_empty() || self.kinds.contains(&finding.kind))
            && !self.exclude_kinds.contains(&finding.kind)
            && passes(&finding.events, &self.files, &[], file_matches)
            && passes(&finding.events, &self.functions, &[], function_matches)
            && passes(&finding.events, &self.threads, &self.exclude_threads, thread_matches)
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

/// The module that made the access, looking through the C library.
pub(crate) fn module_of(event: &Event) -> Option<&str> {
    event.stack.iter().find(|frame| !frame.runtime).or(event.stack.first())?.module.as_deref()
}

fn module_matches(pattern: &str, event: &Event) -> bool {
    let glob = WildMatch::new(pattern);
    module_of(event).is_some_and(|path| glob.matches(path) || glob.matches(base_name(path)))
}

/// The pattern may leave out leading folders, so `src/bank.c` matches wherever the project was built.
fn file_matches(pattern: &str, event: &Event) -> bool {
    let pattern = pattern.trim_start_matches("./");
    let globs = [WildMatch::new(pattern), WildMatch::new(&format!("*/{pattern}"))];
    let mut files = event.stack.iter().filter_map(|frame| frame.file.as_deref());
    files.any(|file| globs.iter().any(|glob| glob.matches(file)))
}

/// The name may be whole, or as the text report shortens it.
fn function_matches(pattern: &str, event: &Event) -> bool {
    let glob = WildMatch::new(pattern);
    let mut functions = event.stack.iter().filter_map(Frame::qualified_function);
    functions.any(|name| {
        [&name, without_parameters(&name), &concise::name(&name)].iter().any(|name| glob.matches(name))
    })
}
