//! Writes an entry, in Valgrind's syntax, that hides a finding.
//!
//! Invariant: the entry ends at the frame that the report points at. One report stands for every caller of
//! that place, and an entry that named one caller would bring up the next on the next run.

use super::helgrind_kind;
use crate::escape::is_active;
use crate::frame::{base_name, site_index};
use crate::{Finding, Frame};

/// `None` if no event has a stack.
pub(crate) fn entry_for(finding: &Finding) -> Option<String> {
    let sites = finding.events.iter().filter_map(|event| Some((&event.stack, site_index(&event.stack)?)));
    // A frame without a name can only be told by its module, which would hide far more.
    let (stack, site) = sites.min_by_key(|(stack, site)| symbol(&stack[*site]).is_none())?;
    let mut lines = vec![format!("{}-{}", finding.kind.name(), finding.id)];
    lines.push(format!("Helgrind:{}", helgrind_kind(finding)));
    if site > 0 {
        // What lies inside the library's function varies from one occurrence to the next.
        lines.extend(["...".to_owned(), line_for(&stack[site - 1])]);
    }
    lines.push(line_for(&stack[site]));
    Some(format!("{{\n   {}\n}}\n", lines.join("\n   ")))
}

fn symbol(frame: &Frame) -> Option<&str> {
    frame.mangled.as_deref().or(frame.function.as_deref()).filter(|name| !name.is_empty())
}

fn line_for(frame: &Frame) -> String {
    let line = match (symbol(frame), &frame.module) {
        (Some(name), _) => format!("fun:{}", without_hash(name)),
        (None, Some(module)) => format!("obj:*/{}", base_name(module)),
        (None, None) => "obj:???".to_owned(),
    };
    line.replace(|c: char| is_active(c) || c.is_whitespace() || c == '@', "?")
}

/// Rust's mangled names end in a hash that changes with the build.
fn without_hash(name: &str) -> String {
    match name.strip_suffix('E').and_then(|name| name.rsplit_once("17h")) {
        Some((path, hash)) if hash.len() == 16 => format!("{path}17h*E"),
        _ => name.to_owned(),
    }
}
