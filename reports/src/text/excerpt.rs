//! The head of a report: its headline, and the source lines with their labels.
//!
//! Invariant: every span lies on character boundaries of its line, whatever column the debug information
//! gives and however the file has changed since.

use std::ops::Range;

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};

use crate::Frame;
use crate::escape::{is_active, printable};

/// Labels beyond these are left to the stacks below.
const MOST_LABELS: usize = 8;

/// Renders the head. The first label is the primary one, and frames without source are passed over.
pub(super) fn head(tag: &str, headline: &str, labels: &[(&Frame, String)], colour: bool) -> String {
    let mut lines: Vec<((&str, u32), Snippet<'_, _>)> = Vec::new();
    for (index, (frame, label)) in labels.iter().enumerate().take(MOST_LABELS) {
        let (Some(position), Some(source)) = (frame.position(), &frame.source) else { continue };
        // Tabs are left for the renderer, which keeps the marks aligned under them.
        let text: String = source.chars().map(|c| if is_active(c) && c != '\t' { '?' } else { c }).collect();
        if text.trim().is_empty() {
            continue;
        }
        let kind = if index == 0 { AnnotationKind::Primary } else { AnnotationKind::Context };
        let annotation = kind.span(span(&text, frame.column)).label(printable(label));
        match lines.iter_mut().find(|(known, _)| *known == position) {
            Some((_, snippet)) => *snippet = snippet.clone().annotation(annotation),
            None => {
                let snippet =
                    Snippet::source(text).path(printable(position.0)).line_start(position.1 as usize);
                lines.push((position, snippet.annotation(annotation)));
            }
        }
    }
    let title = Level::ERROR.primary_title(printable(headline)).id(tag);
    let group = Group::with_title(title).elements(lines.into_iter().map(|(_, snippet)| snippet));
    let renderer = if colour { Renderer::styled() } else { Renderer::plain() };
    renderer.render(&[group]) + "\n"
}

/// The word or operator at the column, or else the whole line.
fn span(line: &str, column: Option<u32>) -> Range<usize> {
    let whole = line.len() - line.trim_start().len()..line.trim_end().len();
    let start = column.and_then(|column| column.checked_sub(1)).map(|start| start as usize);
    let Some(start) = start.filter(|start| whole.contains(start) && line.is_char_boundary(*start)) else {
        return whole;
    };
    let rest = &line[start..];
    let run = |belongs: fn(char) -> bool| rest.find(|c| !belongs(c)).unwrap_or(rest.len());
    let length = run(|c| c.is_alphanumeric() || c == '_').max(run(|c| "+-*/%&|^<>=!".contains(c)));
    start..start + length.max(rest.chars().next().map_or(0, char::len_utf8))
}
