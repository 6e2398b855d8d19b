//! The causes that are already known.
//!
//! Invariant: a file that 0.1.0 saved holds the same findings as it did then. That release named some
//! places differently, so a finding is also sought under the identifier that it would have had.
//! Gives up: that identifier is worked out from the source as it is when the baseline is consulted.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::source::Sources;
use crate::{CauseId, Finding, Frame};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Baseline {
    ids: BTreeSet<CauseId>,
    /// The functions that the baseline knows by the linker's name, and that may have a better one now.
    linker_names: BTreeSet<String>,
}

impl Baseline {
    pub fn add(&mut self, finding: &Finding) {
        self.ids.insert(finding.id);
        let raw = frames(finding).filter(|frame| frame.function == frame.mangled);
        let names = raw.filter_map(|frame| frame.mangled.as_ref()).filter(|name| name.starts_with('_'));
        self.linker_names.extend(names.cloned());
    }

    pub fn holds(&self, finding: &Finding, sources: &mut Sources) -> bool {
        self.ids.contains(&finding.id)
            || !self.ids.is_empty()
                && frames(finding).any(|frame| self.differed(frame))
                && self.ids.contains(&CauseId::of(&self.as_first_released(finding), sources))
    }

    fn differed(&self, frame: &Frame) -> bool {
        frame.is_annotation()
            || self.had_linker_name(frame)
            || frame.file.as_ref().is_some_and(|file| file.contains("\\x"))
    }

    fn had_linker_name(&self, frame: &Frame) -> bool {
        frame.function != frame.mangled
            && frame.mangled.as_ref().is_some_and(|name| self.linker_names.contains(name))
    }

    fn as_first_released(&self, finding: &Finding) -> Finding {
        let mut former = finding.clone();
        for stack in former.events.iter_mut().map(|event| &mut event.stack) {
            // An annotation counted as the programmer's own code.
            let site = stack.iter().find(|frame| frame.is_annotation() || !frame.is_library());
            if let Some(annotation) = site.filter(|frame| frame.is_annotation()) {
                *stack = vec![annotation.clone()];
            }
            for frame in stack {
                if self.had_linker_name(frame) {
                    frame.function.clone_from(&frame.mangled);
                }
                frame.file = frame.file.as_deref().map(with_replacement_characters);
            }
        }
        former
    }
}

fn frames(finding: &Finding) -> impl Iterator<Item = &Frame> {
    finding.events.iter().flat_map(|event| &event.stack)
}

/// Turns the escapes of [`crate::text_from_bytes`] into U+FFFD.
fn with_replacement_characters(text: &str) -> String {
    let mut parts = text.split("\\x");
    let mut bytes = Vec::from(parts.next().unwrap_or_default());
    for part in parts {
        match part.split_at_checked(2).map(|(digits, rest)| (u8::from_str_radix(digits, 16), rest)) {
            Some((Ok(byte @ 0x80..), rest)) => bytes.extend([byte].into_iter().chain(rest.bytes())),
            _ => bytes.extend("\\x".bytes().chain(part.bytes())),
        }
    }
    String::from_utf8_lossy(&bytes).into_owned()
}
