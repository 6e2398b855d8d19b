//! Finds saved files, and reads their lines.
//!
//! Invariant: a damaged line costs that line alone, and is never passed over in silence.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::escape::path_text;
use crate::parallel::Cores;
use crate::source::Sources;
use crate::{CauseId, Error, FORMAT_VERSION, Line};

/// A summary of 100,000 causes takes 20 MB.
const LONGEST_LINE: u64 = 1 << 30;
const BATCH_BYTES: usize = 4 << 20;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
/// How unsnarl starts every file.
const FIRST_BYTES: &[u8] = br#"{"type":"version""#;

/// The files themselves, and the saved findings at any depth in the folders. Each comes once.
pub(crate) fn files_in(paths: &[PathBuf]) -> Result<Vec<PathBuf>, Error> {
    let (mut files, mut seen) = (Vec::new(), HashSet::new());
    let mut pending: Vec<_> = paths.iter().rev().map(|path| (path.clone(), true)).collect();
    while let Some((path, is_named)) = pending.pop() {
        let unreadable = |error| Error::reading(&path, &error);
        let found = fs::metadata(&path).map_err(unreadable)?;
        if !seen.insert((found.dev(), found.ino())) {
            continue;
        }
        if found.is_dir() {
            let entries =
                fs::read_dir(&path).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
            let mut entries: Vec<PathBuf> = entries.map_err(unreadable)?;
            entries.sort();
            pending.extend(entries.into_iter().rev().map(|entry| (entry, false)));
        } else if is_named || found.is_file() && holds_findings(&path).map_err(unreadable)? {
            files.push(path);
        }
    }
    Ok(files)
}

/// A folder may also hold logs, and reports in other formats.
fn holds_findings(path: &Path) -> io::Result<bool> {
    let has_extension = |wanted| path.extension().is_some_and(|found| found.eq_ignore_ascii_case(wanted));
    if has_extension("json") || has_extension("jsonl") {
        return Ok(true);
    }
    let mut start = Vec::new();
    File::open(path)?.take(64).read_to_end(&mut start)?;
    Ok(content(&start).starts_with(FIRST_BYTES))
}

fn content(line: &[u8]) -> &[u8] {
    line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line).trim_ascii()
}

pub(super) type Lines = Vec<Result<Line, String>>;

/// Small files are read side by side. A large one is left to [`read`], which never holds all of it.
pub(super) fn read_if_small(path: &Path) -> Result<Option<Lines>, Error> {
    if !fs::metadata(path).is_ok_and(|found| found.is_file() && found.len() <= BATCH_BYTES as u64) {
        return Ok(None);
    }
    let mut lines = Vec::new();
    read(path, Cores::One, |line| lines.push(line))?;
    Ok(Some(lines))
}

/// Gives each line, or what is wrong with it. Fails if the file is not of saved findings at all.
pub(crate) fn read(
    path: &Path,
    cores: Cores,
    mut take: impl FnMut(Result<Line, String>),
) -> Result<(), Error> {
    let (name, unreadable) = (path_text(path), |error| Error::reading(path, &error));
    let mut file = BufReader::with_capacity(1 << 16, File::open(path).map_err(unreadable)?);
    let (mut sources, mut is_ours, mut number) = (Sources::default(), false, 0u64);
    loop {
        let batch = next_batch(&mut file, is_ours).map_err(unreadable)?;
        if batch.is_empty() {
            return Ok(());
        }
        let mut lines = Vec::with_capacity(batch.len());
        let parse_all = |share: &[Vec<u8>]| share.iter().map(|bytes| parse(bytes)).collect::<Vec<_>>();
        cores.in_shares(&batch, parse_all, |parsed| lines.extend(parsed));
        for (text, line) in batch.iter().map(|bytes| content(bytes)).zip(lines) {
            number += 1;
            if text.is_empty() {
                continue;
            }
            is_ours |= line.is_ok() || FIRST_BYTES.starts_with(text) || text.starts_with(br#"{"type":"#);
            match line {
                Ok(Line::Version(header)) if header.version > FORMAT_VERSION => {
                    let (version, unsnarl) = (header.version, header.unsnarl);
                    return Err(Error::new(format!(
                        "{name} is in format {version}, which needs unsnarl {unsnarl}"
                    )));
                }
                Ok(Line::Finding(mut finding)) if finding.id == CauseId::default() => {
                    finding.id = CauseId::of(&finding, &mut sources);
                    take(Ok(Line::Finding(finding)));
                }
                Ok(line) => take(Ok(line)),
                Err(_) if !is_ours => {
                    return Err(Error::new(format!(
                        "{name}:{number}: these are not findings saved by `--json`, which are UTF-8 with one object a line"
                    )));
                }
                Err(error) if error.is_eof() => take(Err(format!("{name}:{number} is cut off"))),
                Err(_) => take(Err(format!("{name}:{number} is damaged"))),
            }
        }
    }
}

/// Until the file has proved to be ours, it may be a device without end.
fn next_batch(file: &mut impl BufRead, is_ours: bool) -> io::Result<Vec<Vec<u8>>> {
    let (mut lines, mut size) = (Vec::new(), 0);
    while size < if is_ours { BATCH_BYTES } else { 1 } {
        let (mut line, limit) = (Vec::new(), if is_ours { LONGEST_LINE } else { LONGEST_LINE >> 6 });
        match file.take(limit).read_until(b'\n', &mut line)? {
            0 => break,
            length => size += length,
        }
        lines.push(line);
    }
    Ok(lines)
}

fn parse(line: &[u8]) -> serde_json::Result<Line> {
    // A crash may cut a line in the middle of a character, and the lossy conversion is the slower by far.
    let line = content(line);
    str::from_utf8(line).map_or_else(|_| Line::from_json(&String::from_utf8_lossy(line)), Line::from_json)
}
