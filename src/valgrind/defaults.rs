//! The options that Valgrind reads before its command line.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::{env, fs};

const FILE: &str = ".valgrindrc";

/// The words of `~/.valgrindrc`, `VALGRIND_OPTS` and `./.valgrindrc`, in that order.
pub(super) fn words() -> impl Iterator<Item = OsString> {
    let home = env::var_os("HOME").and_then(|home| read(PathBuf::from(home).join(FILE)));
    let variable = env::var_os("VALGRIND_OPTS").map(OsString::into_encoded_bytes);
    [home, variable, read(FILE.into())].into_iter().flatten().flat_map(|text| split(&text))
}

/// Whoever else can write such a file could choose which of the user's files the log replaces.
fn read(path: PathBuf) -> Option<Vec<u8>> {
    let found = fs::metadata(&path).ok()?;
    let user = fs::metadata("/proc/self").ok()?.uid();
    (found.is_file() && found.uid() == user && found.mode() & 0o002 == 0).then(|| fs::read(path).ok())?
}

fn split(text: &[u8]) -> Vec<OsString> {
    let lines = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text).split(|&byte| byte == b'\n');
    let lines = lines.filter(|line| !line.trim_ascii_start().starts_with(b"#"));
    let words = lines.flat_map(|line| line.split(u8::is_ascii_whitespace)).filter(|word| !word.is_empty());
    words.map(|word| OsStr::from_bytes(word).to_owned()).collect()
}
