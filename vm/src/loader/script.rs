//! Shebang lines.
//!
//! Invariant: as in the kernel, a long line may lose the end of its argument, but never that of the
//! interpreter's name.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use super::error::Cause;
use super::file::HEAD_SIZE;

pub(super) struct Shebang {
    pub(super) interpreter: OsString,
    /// All the rest of the line, inner blanks included.
    pub(super) argument: Option<OsString>,
}

impl Shebang {
    /// Returns `None` if `head` is not the start of a script.
    pub(super) fn parse(head: &[u8]) -> Result<Option<Self>, Cause> {
        let Some(rest) = head.strip_prefix(b"#!") else { return Ok(None) };
        // The kernel's buffer is padded with NULs, so blanks at the very end of a file are kept.
        let mut buffer = rest.to_vec();
        buffer.resize(HEAD_SIZE - 2, 0);
        let line = match until_nul(&buffer).iter().position(|&byte| byte == b'\n') {
            Some(newline) => &buffer[..newline],
            None if skip_blanks(&buffer).iter().any(ends_name) => &buffer[..buffer.len() - 1],
            None => return Err(Cause::BadShebang("is too long")),
        };
        let line = skip_blanks(line);
        let line = &line[..line.iter().rposition(|byte| !is_blank(byte)).map_or(0, |last| last + 1)];
        let (name, rest) = line.split_at(line.iter().position(ends_name).unwrap_or(line.len()));
        if name.is_empty() {
            return Err(Cause::BadShebang("names no interpreter"));
        }
        let argument = rest.first().is_some_and(is_blank).then(|| until_nul(skip_blanks(rest)));
        let own = |bytes| OsStr::from_bytes(bytes).to_owned();
        Ok(Some(Self { interpreter: own(name), argument: argument.map(own) }))
    }
}

fn is_blank(byte: &u8) -> bool {
    matches!(byte, b' ' | b'\t')
}

fn ends_name(byte: &u8) -> bool {
    is_blank(byte) || *byte == 0
}

fn skip_blanks(bytes: &[u8]) -> &[u8] {
    &bytes[bytes.iter().take_while(|byte| is_blank(byte)).count()..]
}

fn until_nul(bytes: &[u8]) -> &[u8] {
    &bytes[..bytes.iter().take_while(|&&byte| byte != 0).count()]
}
