//! Records that a process is dying of a fault of unsnarl's, so that its silence cannot pass for a clean result.
//!
//! Invariant: it takes no lock and allocates nothing for a path of ordinary length, since the fault may have
//! struck inside the reporter or the allocator.

use std::io::{Cursor, Write};
use std::sync::OnceLock;

use crate::destination::Destination;
use crate::spool::Spool;

const LONGEST_REASON: usize = 400;

pub(super) struct LastWords {
    /// The spool ends with the outermost process, so the saved findings are told too.
    json: Option<Destination>,
    spool: OnceLock<Spool>,
}

impl LastWords {
    pub fn new(json: Option<&Destination>) -> Self {
        Self { json: json.filter(|json| json.is_shared()).cloned(), spool: OnceLock::new() }
    }

    /// A run has one spool, once it has any.
    pub fn learn_of(&self, spool: Option<&Spool>) {
        if let Some(spool) = spool {
            self.spool.get_or_init(|| spool.clone());
        }
    }

    pub fn say(&self, reason: &[u8]) {
        if let Some(json) = &self.json {
            with_line(r#"{"type":"internal-error","reason":"#, reason, |line| drop(json.write(line, None)));
        }
        if let Some(Ok(spool)) = self.spool.get().map(Spool::open) {
            with_line("\n{\"InternalError\":", reason, |line| drop(spool.append_unchecked(line)));
        }
    }
}

/// Ends an object with the reason, in which whatever JSON would have to escape is a space.
fn with_line(opening: &str, reason: &[u8], take: impl FnOnce(&str)) {
    let mut line = Cursor::new([0; LONGEST_REASON + 100]);
    let _ = write!(line, "{opening}\"process {}: ", std::process::id());
    for &byte in reason.trim_ascii().iter().take(LONGEST_REASON) {
        let _ = line.write(&[if byte.is_ascii_graphic() && !b"\"\\".contains(&byte) { byte } else { b' ' }]);
    }
    let _ = line.write(b"\"}\n");
    take(str::from_utf8(&line.get_ref()[..line.position() as usize]).unwrap_or_default());
}
