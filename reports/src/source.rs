//! Reads the source lines that reports quote and that identifiers rest on.
//!
//! Invariant: debug information may name any path, so only regular files of a modest size are read.
//! Gives up: a file that was edited after the build is quoted as it is now.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::Read;

use rustix::fs::OFlags;

use crate::{Frame, files, text_from_bytes};

const LARGEST_FILE: u64 = 32 << 20;
/// The cache lives in the guest's process, so it is emptied rather than left to grow.
const CACHE_BYTES: usize = 64 << 20;
/// Generated code can have lines of megabytes.
const LONGEST_LINE: usize = 1000;

#[derive(Default)]
pub(crate) struct Sources {
    files: HashMap<String, Vec<u8>>,
}

/// A line as it can be recognised after other lines have moved.
pub(crate) struct SourceLine {
    pub text: String,
    /// How many lines with the same text precede it in its top-level item.
    pub twins_above: usize,
}

impl Sources {
    pub fn line(&mut self, frame: &Frame) -> Option<SourceLine> {
        let (path, number) = frame.position()?;
        let mut above: Vec<&[u8]> =
            self.file(path)?.split(|&byte| byte == b'\n').take(number as usize).collect();
        let line = above.pop().filter(|_| above.len() + 1 == number as usize)?;
        // In indented code, a closing brace in the first column ends the previous item.
        let indented = line.first().is_some_and(u8::is_ascii_whitespace);
        let item = above.iter().rev().take_while(|other| !(indented && other.starts_with(b"}")));
        let twins_above = item.filter(|other| words(other).eq(words(line))).count();
        Some(SourceLine { text: quoted(line), twins_above })
    }

    /// The frame's line and `reach` more on each side, with their numbers.
    pub fn around(&mut self, frame: &Frame, reach: u32) -> Vec<(u32, String)> {
        let Some((bytes, here)) = frame.position().and_then(|(path, here)| Some((self.file(path)?, here)))
        else {
            return Vec::new();
        };
        let lines = (1..=here.saturating_add(reach)).zip(bytes.split_inclusive(|&byte| byte == b'\n'));
        lines
            .filter(|(number, _)| number.abs_diff(here) <= reach)
            .map(|(number, line)| (number, quoted(line)))
            .collect()
    }

    fn file(&mut self, path: &str) -> Option<&[u8]> {
        if !self.files.contains_key(path) {
            let bytes = read(path)?;
            if self.files.values().map(Vec::len).sum::<usize>() + bytes.len() > CACHE_BYTES {
                self.files.clear();
            }
            self.files.insert(path.to_owned(), bytes);
        }
        self.files.get(path).map(Vec::as_slice)
    }
}

fn quoted(line: &[u8]) -> String {
    text_from_bytes(line[..line.len().min(LONGEST_LINE)].trim_ascii_end())
}

/// The bytes of a line that survive reformatting.
fn words(line: &[u8]) -> impl Iterator<Item = &u8> {
    line.iter().filter(|byte| !byte.is_ascii_whitespace())
}

fn read(path: &str) -> Option<Vec<u8>> {
    // Looked at before it is opened, since opening a device or a FIFO has effects of its own.
    let size = fs::metadata(path).ok().filter(|found| found.is_file() && found.len() <= LARGEST_FILE)?.len();
    let file: File = files::open(path.as_ref(), OFlags::RDONLY).ok()?;
    let mut bytes = Vec::with_capacity(size as usize);
    file.take(size).read_to_end(&mut bytes).ok()?;
    Some(bytes)
}
