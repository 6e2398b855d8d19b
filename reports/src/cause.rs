//! The identifier that findings with one cause share.
//!
//! Invariant: it depends on the kind and on the set of places in the programmer's own code, and not on
//! their order, on threads, addresses or the build folder. Saved identifiers are compared with new ones,
//! so the recipe is part of the format.
//! Gives up: two races between the same pair of lines are one cause. A place survives edits elsewhere in
//! its file only if the source is readable, and survives a rebuild only with line information.

use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::frame::{base_name, site, site_index};
use crate::source::Sources;
use crate::{Event, Finding, Frame, Kind};

/// Sixteen hexadecimal digits in every output.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CauseId(u64);

impl CauseId {
    pub(crate) fn of(finding: &Finding, sources: &mut Sources) -> Self {
        let frames: Vec<Option<&Frame>> = match finding.kind {
            Kind::LockOrder => finding.events.chunks(2).flat_map(edge_sites).collect(),
            _ => finding.events.iter().map(|event| site(&event.stack)).collect(),
        };
        let places: BTreeSet<String> =
            frames.into_iter().flatten().map(|frame| place(frame, sources)).collect();
        let class = [finding.kind.name(), finding.misuse.map_or("", |misuse| misuse.name())];
        let parts = class.into_iter().chain(places.iter().map(String::as_str));
        Self(fnv1a(parts.flat_map(|part| part.bytes().chain([0]))))
    }

    /// A key that counts this cause apart when a suppression hides it, as it may for some callers only.
    pub(crate) fn under(self, suppression: &str) -> Self {
        Self(fnv1a(self.0.to_le_bytes().into_iter().chain(suppression.bytes())))
    }
}

/// The places of the two acquisitions of an edge. A program that takes every lock through one wrapper would
/// have all its cycles merged, so frames that the two have in common are looked through.
fn edge_sites(edge: &[Event]) -> Vec<Option<&Frame>> {
    fn own_frames(event: &Event) -> impl Iterator<Item = &Frame> {
        event.stack.iter().skip(site_index(&event.stack).unwrap_or(0)).filter(|frame| !frame.is_library())
    }
    fn differ(a: &Frame, b: &Frame) -> bool {
        a.position() != b.position()
            || a.position().is_none() && (&a.module, a.offset) != (&b.module, b.offset)
    }
    if let [held, acquired] = edge
        && let Some((a, b)) = own_frames(held).zip(own_frames(acquired)).find(|(a, b)| differ(a, b))
    {
        return vec![Some(a), Some(b)];
    }
    edge.iter().map(|event| site(&event.stack)).collect()
}

fn place(frame: &Frame, sources: &mut Sources) -> String {
    let Some((file, number)) = frame.position() else {
        return match &frame.module {
            Some(module) => format!("{}+{:x}", base_name(module), frame.offset),
            // Generated code has no address that lasts beyond this run, but its races must stay apart.
            None => format!("{:x}", frame.offset),
        };
    };
    let (file, function) = (base_name(file), stable_name(frame.function.as_deref().unwrap_or_default()));
    match sources.line(frame) {
        Some(line) => {
            let text: String = line.text.split_ascii_whitespace().collect();
            format!("{file}\n{function}\n{text}\n{}", line.twins_above)
        }
        None => format!("{file}\n{function}\n{number}"),
    }
}

/// Drops what a compiler appends to a name: Rust's `::h` hash, and GCC's `.part.0` or `[clone .cold]`.
fn stable_name(function: &str) -> &str {
    let is_hash = |text: &str| text.len() == 16 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    let name =
        function.rsplit_once("::h").filter(|(_, hash)| is_hash(hash)).map_or(function, |(name, _)| name);
    let suffixes = [" [clone ", ".constprop.", ".isra.", ".part.", ".cold", ".lto_priv.", ".llvm."];
    &name[..suffixes.iter().filter_map(|suffix| name.find(suffix)).min().unwrap_or(name.len())]
}

/// FNV-1a, because the standard library's hashers may change between releases.
fn fnv1a(bytes: impl Iterator<Item = u8>) -> u64 {
    bytes.fold(0xcbf2_9ce4_8422_2325, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3))
}

impl fmt::Display for CauseId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

impl Serialize for CauseId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for CauseId {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        u64::from_str_radix(&String::deserialize(deserializer)?, 16).map(Self).map_err(de::Error::custom)
    }
}
