//! Keeps the program's text (names, paths, source lines) from acting on a terminal or a parser.
//!
//! Invariant: no character for which [`is_active`] holds reaches an output as itself.
//! Gives up: an escape cannot be told from the same characters in the original.

use std::fmt::Write;
use std::path::Path;

/// Converts a name or path to the text that findings hold. A byte that is not UTF-8 becomes `\xNN`.
pub fn text_from_bytes(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        text.push_str(chunk.valid());
        for byte in chunk.invalid() {
            let _ = write!(text, "\\x{byte:02x}");
        }
    }
    text
}

pub(crate) fn path_text(path: &Path) -> String {
    text_from_bytes(path.as_os_str().as_encoded_bytes())
}

/// Control characters, line and paragraph separators, the marks that reorder bidirectional text, and the
/// two that XML forbids.
pub(crate) fn is_active(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{fffe}' | '\u{ffff}')
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// A quick test that passes most text: it is all printable ASCII. With no early exit, it is vectorised.
pub(crate) fn is_plain(text: &str) -> bool {
    text.bytes().fold(true, |plain, byte| plain & matches!(byte, b' '..=b'~'))
}

/// Makes text safe to print as part of one line.
pub(crate) fn printable(text: &str) -> String {
    if is_plain(text) {
        return text.to_owned();
    }
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        if is_active(c) { safe.extend(c.escape_default()) } else { safe.push(c) }
    }
    safe
}
