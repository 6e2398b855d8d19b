//! Stacks as lines of text.
//!
//! Invariant: folding hides only library frames, and keeps the one through which the program entered the
//! library. Frames keep their numbers, which are their indexes in the JSON.

use crate::Frame;

/// Runaway recursion is cut here. The JSON has every frame.
const MOST_FRAMES: usize = 48;

pub(super) struct StackLine {
    pub text: String,
    /// Not the programmer's own code.
    pub minor: bool,
}

pub(super) fn lines(stack: &[Frame], show_runtime_frames: bool) -> Vec<StackLine> {
    let outermost_own = stack.iter().rposition(|frame| !frame.is_library());
    let is_shown = |index: usize| match outermost_own {
        Some(last) if !show_runtime_frames => {
            index <= last && !(stack[index].is_library() && stack[index + 1].is_library())
        }
        _ => true,
    };
    let mut shown = (0..stack.len()).filter(|&index| is_shown(index));
    let line =
        |index: usize| StackLine { text: describe(index, &stack[index]), minor: stack[index].is_library() };
    let mut lines: Vec<_> = shown.by_ref().take(MOST_FRAMES).map(line).collect();
    let rest = shown.count();
    if rest > 0 {
        lines.push(StackLine { text: format!("... and {rest} more"), minor: true });
    }
    lines
}

fn describe(index: usize, frame: &Frame) -> String {
    let function = frame.function.as_deref().or(frame.mangled.as_deref()).unwrap_or("??");
    let position = match (frame.position(), frame.column.filter(|&column| column > 0), &frame.module) {
        (Some((file, line)), Some(column), _) => format!("at {file}:{line}:{column}"),
        (Some((file, line)), None, _) => format!("at {file}:{line}"),
        (None, _, Some(module)) => format!("in {module}+{:#x}", frame.offset),
        (None, _, None) => format!("at {:#x}", frame.offset),
    };
    format!("#{index} {function} {position}{}", if frame.inlined { " (inlined)" } else { "" })
}
