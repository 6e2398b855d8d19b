//! The frames of an entry in Valgrind's syntax.
//!
//! Entries were written from Valgrind's stacks, which have frames of its own wrappers, and ours do not.
//! Invariant: such a line matches only where Valgrind would have had the wrapper, so that an entry that
//! names nothing else does not come to match everything.

use serde::{Deserialize, Serialize};

use super::{Glob, Line, Malformed, quoted};
use crate::frame::base_name;
use crate::{Event, Frame};

/// Frames below a thread's start function. Their names vary with Valgrind and with the C library.
const THREAD_STARTS: &[&str] =
    &["mythread_wrapper", "vgDrd_thread_wrapper", "start_thread", "clone", "clone3"];
const WRAPPER_SUFFIXES: &[&str] = &["_WRK", "_intercept"];

/// Innermost first.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Pattern(Vec<Step>);

#[derive(Clone, Debug, Serialize, Deserialize)]
enum Step {
    /// `...`
    AnyFrames,
    Function(Glob<'?'>),
    Object(Glob<'?'>),
    Source(Glob<'?'>, Option<u32>),
    /// The wrapper of the C library's function whose name contains this, with that function's own frames.
    Wrapper(String),
    /// A nameless frame in one of Valgrind's `vgpreload` libraries.
    Preloaded,
    /// The library's frames below a start function, or below `main`.
    Bottom {
        main: bool,
    },
}

impl Pattern {
    pub fn parse(heading: usize, lines: &[Line]) -> Result<Self, Malformed> {
        let mut steps: Vec<Step> = Vec::new();
        for &(number, line) in lines {
            let step = Step::parse(line, steps.is_empty()).ok_or_else(|| {
                let forms = "`fun:NAME`, `obj:PATH`, `src:FILE`, `src:FILE:NUMBER` or `...`";
                (number, format!("expected {forms}, but found {}", quoted(line)))
            })?;
            match (steps.last(), &step) {
                (Some(Step::Wrapper(stem)), other) if other.is_part_of(stem) => continue,
                (_, Step::Wrapper(stem)) => while steps.pop_if(|last| last.is_part_of(stem)).is_some() {},
                _ => {}
            }
            steps.push(step);
        }
        if steps.iter().all(|step| matches!(step, Step::AnyFrames)) {
            return Err((heading, "an entry needs at least one frame other than `...`".to_owned()));
        }
        Ok(Self(steps))
    }

    pub fn matches(&self, event: &Event) -> bool {
        let stack = &event.stack[..];
        // The depths that the steps so far can have reached, in ascending order.
        let mut depths = vec![0];
        for step in &self.0 {
            let in_runtime = |depth: &usize| stack.get(*depth).is_some_and(|frame| frame.runtime);
            depths = match step {
                Step::AnyFrames => (depths[0]..=stack.len()).collect(),
                Step::Preloaded => {
                    depths.into_iter().filter(in_runtime).flat_map(|depth| [depth, depth + 1]).collect()
                }
                Step::Wrapper(stem) => {
                    depths.into_iter().filter_map(|depth| past_call(stack, depth, stem)).collect()
                }
                Step::Bottom { main } => {
                    let is_plumbing =
                        |frame: &Frame| frame.runtime || frame.function.as_deref() == Some("_start");
                    return *main == (event.thread.id == 1)
                        && depths.iter().any(|&depth| stack[depth..].iter().all(is_plumbing));
                }
                _ => {
                    let fits = |depth: &usize| stack.get(*depth).is_some_and(|frame| step.fits(frame));
                    depths.into_iter().filter(fits).map(|depth| depth + 1).collect()
                }
            };
            depths.dedup();
            if depths.is_empty() {
                return false;
            }
        }
        true
    }
}

/// The depth of the caller, if the C library's frames at `depth` are those of a call to `stem`.
fn past_call(stack: &[Frame], depth: usize, stem: &str) -> Option<usize> {
    let call = stack[depth..].iter().take_while(|frame| frame.runtime);
    let named = call.clone().any(|frame| frame.function.as_deref().is_some_and(|name| name.contains(stem)));
    named.then(|| depth + call.count())
}

impl Step {
    fn parse(line: &str, is_first: bool) -> Option<Self> {
        if line == "..." {
            return Some(Self::AnyFrames);
        }
        let (key, text) = line.split_once(':')?;
        let text = Some(text.trim()).filter(|text| !text.is_empty())?;
        Some(match key.trim().to_ascii_lowercase().as_str() {
            "fun" => Self::function(text, is_first),
            "obj" if text.contains("vgpreload") => Self::Preloaded,
            "obj" => Self::Object(text.to_owned().into()),
            "src" => match text.split_once(':') {
                Some((file, line)) => {
                    Self::Source(file.trim().to_owned().into(), Some(line.trim().parse().ok()?))
                }
                None => Self::Source(text.to_owned().into(), None),
            },
            _ => return None,
        })
    }

    fn function(text: &str, is_first: bool) -> Self {
        // Our names have no symbol version.
        let name = text.split_once('@').map_or(text, |(name, _)| name);
        match WRAPPER_SUFFIXES.iter().find_map(|suffix| name.strip_suffix(suffix)) {
            Some(stem) if is_wrapped(stem) => Self::Wrapper(stem.to_owned()),
            _ if !is_first && THREAD_STARTS.contains(&name) => Self::Bottom { main: false },
            _ if !is_first && name == "(below main)" => Self::Bottom { main: true },
            _ => Self::Function(name.to_owned().into()),
        }
    }

    fn is_part_of(&self, stem: &str) -> bool {
        matches!(self, Self::Function(glob) if is_wrapped(&glob.0.pattern()) && glob.0.pattern().contains(stem))
    }

    fn fits(&self, frame: &Frame) -> bool {
        match self {
            Self::Function(glob) => {
                let is_nameless = frame.mangled.is_none() && frame.function.is_none();
                // Valgrind's name for a function that has none is `???`.
                glob.matches(frame.mangled.as_deref())
                    || glob.matches_function(frame)
                    || is_nameless && glob.0.matches("???")
            }
            Self::Object(glob) => glob.matches(frame.module.as_deref().or(Some("???"))),
            Self::Source(glob, line) => {
                let Some(path) = frame.file.as_deref() else { return false };
                let mut tails = path.match_indices('/').map(|(at, _)| &path[at + 1..]).chain([path]);
                line.is_none_or(|_| *line == frame.line)
                    && (glob.0.matches(base_name(path))
                        || tails.any(|tail| glob.0.matches(tail) && glob.0.pattern().contains('/')))
            }
            _ => false,
        }
    }
}

/// Whether a name is of the threading API, and so not of some function of the program's own.
fn is_wrapped(name: &str) -> bool {
    ["pthread_", "sem_", "mutex_"]
        .iter()
        .any(|family| name.trim_start_matches(['_', '*']).starts_with(family))
}
