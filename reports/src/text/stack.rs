//! Stacks as lines of text.
//!
//! Invariant: folding hides only library frames, and keeps the one through which the program entered the
//! library. Lines are numbered as shown, and as in the JSON when nothing is folded.

use super::concise;
use crate::Frame;
use crate::frame::base_name;

/// Runaway recursion is cut here. The JSON has every frame.
const MOST_FRAMES: usize = 48;

pub(crate) struct StackLine {
    pub text: String,
    /// Not the programmer's own code.
    pub minor: bool,
}

pub(crate) fn lines(stack: &[Frame], show_runtime_frames: bool) -> Vec<StackLine> {
    // The `main` that rustc writes only starts the runtime.
    let start = stack.iter().position(|frame| {
        frame.function.as_deref().is_some_and(|name| name.starts_with("std::rt::lang_start"))
    });
    let outermost_own = stack[..start.unwrap_or(stack.len())]
        .iter()
        .rposition(|frame| !frame.is_library())
        .filter(|_| !show_runtime_frames);
    let is_shown = |index: usize| {
        outermost_own
            .is_none_or(|last| index <= last && !(stack[index].is_library() && stack[index + 1].is_library()))
    };
    let mut shown = (0..stack.len()).filter(|&index| is_shown(index)).map(|index| &stack[index]).enumerate();
    let line = |(number, frame): (usize, &Frame)| StackLine {
        text: format!("#{number} {}", describe(frame, outermost_own.is_some(), show_runtime_frames)),
        minor: frame.is_library(),
    };
    let mut lines: Vec<_> = shown.by_ref().take(MOST_FRAMES).map(line).collect();
    let rest = shown.count();
    if rest > 0 {
        lines.push(StackLine { text: format!("... and {rest} more"), minor: true });
    }
    lines
}

fn describe(frame: &Frame, folded: bool, in_full: bool) -> String {
    let function = frame.qualified_function().or_else(|| frame.mangled.clone());
    let function = function.map(|name| if in_full { name } else { concise::signature(&name) });
    let function = function.as_deref();
    // A folded frame stands for the whole call, so a place inside the library would say nothing.
    let home = if frame.runtime { frame.module.as_deref() } else { frame.file.as_deref() };
    if let Some((function, home)) = function.zip(home).filter(|_| folded && frame.is_library()) {
        return format!("{} in {}", concise::of_library(function), base_name(home));
    }
    let function = function.unwrap_or("??");
    let position = match (frame.position(), frame.column.filter(|&column| column > 0), &frame.module) {
        (Some((file, line)), Some(column), _) => format!("at {file}:{line}:{column}"),
        (Some((file, line)), None, _) => format!("at {file}:{line}"),
        (None, _, Some(module)) => format!("in {module}+{:#x}", frame.offset),
        (None, _, None) => format!("at {:#x}", frame.offset),
    };
    format!("{function} {position}{}", if frame.inlined { " (inlined)" } else { "" })
}
