//! A unit's line table.
//!
//! Invariant: of several rows for one address, the last describes the instruction. The ones before it mark
//! statements that left no code.

use std::ops::Range;
use std::path::PathBuf;

use gimli::{ColumnType, LineProgramHeader};

use super::Unit;
use crate::locate::as_path;
use crate::mapping::Bytes;

/// Files can share one string, so a path has to be bounded for the table to be.
const LONGEST_PATH: usize = 4096;

/// A place in a source file. A line or column of 0 is unknown.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Position {
    /// An index into the unit's `files`.
    pub file: u32,
    pub line: u32,
    pub column: u32,
}

#[derive(Default)]
pub struct SourceName {
    /// Empty if unknown.
    pub path: PathBuf,
    pub md5: Option<[u8; 16]>,
}

#[derive(Default)]
pub struct Lines {
    /// In order of address.
    rows: Vec<Row>,
    files: Vec<SourceName>,
}

struct Row {
    start: u64,
    length: u32,
    position: Position,
}

impl Row {
    fn range(&self) -> Range<u64> {
        self.start..self.start.saturating_add(self.length.into())
    }
}

impl<'a> Unit<'a> {
    pub fn position(self, address: u64) -> Option<Position> {
        let rows = &self.lines().rows;
        let row = rows[..rows.partition_point(|row| row.start <= address)].last()?;
        row.range().contains(&address).then_some(row.position)
    }

    pub fn positions(self) -> impl Iterator<Item = (Range<u64>, Position)> + use<'a> {
        self.lines().rows.iter().map(|row| (row.range(), row.position))
    }

    pub fn files(self) -> &'a [SourceName] {
        &self.lines().files
    }

    pub fn file(self, position: Position) -> Option<&'a SourceName> {
        self.files().get(position.file as usize).filter(|file| !file.path.as_os_str().is_empty())
    }

    fn lines(self) -> &'a Lines {
        self.data.lines.get_or_init(|| self.read_lines().unwrap_or_default())
    }

    fn read_lines(self) -> Option<Lines> {
        let mut program = self.data.raw.line_program.clone()?.rows();
        let (mut rows, mut previous, mut sequence_start) = (Vec::new(), None, None);
        while let Ok(Some((_, row))) = program.next_row() {
            let address = row.address();
            let begin = *sequence_start.get_or_insert(address);
            if let Some((start, position)) = previous.take()
                && start < address
                && self.info.live_code(gimli::Range { begin, end: address }).is_some()
            {
                rows.push(Row { start, length: narrow(address - start), position });
            }
            if row.end_sequence() {
                sequence_start = None;
                continue;
            }
            let column = match row.column() {
                ColumnType::LeftEdge => 0,
                ColumnType::Column(column) => narrow(column.get()),
            };
            let line = row.line().map_or(0, |line| narrow(line.get()));
            previous = Some((address, Position { file: narrow(row.file_index()), line, column }));
        }
        rows.sort_by_key(|row| row.start);
        let header = program.header();
        // Files count from 0 in DWARF 5, and from 1 before it.
        let indexes = 0..=header.file_names().len() as u64;
        Some(Lines {
            rows,
            files: indexes.map(|i| self.source_name(header, i).unwrap_or_default()).collect(),
        })
    }

    fn source_name(self, header: &LineProgramHeader<Bytes>, index: u64) -> Option<SourceName> {
        let file = header.file(index)?;
        let string = |value| self.raw().attr_string(value).ok();
        // Directory 0 is the build directory itself, which must not be joined twice if it is relative.
        let directory = file.directory(header).filter(|_| file.directory_index() != 0).and_then(string);
        let parts = [self.data.raw.comp_dir.clone(), directory, Some(string(file.path_name())?)];
        let path: PathBuf = parts
            .iter()
            .flatten()
            .filter(|part| part.len() <= LONGEST_PATH)
            .map(|part| as_path(part))
            .collect();
        let md5 = Some(*file.md5()).filter(|md5| header.file_has_md5() && *md5 != [0; 16]);
        Some(SourceName { path: path.components().collect(), md5 })
    }
}

pub fn narrow(number: u64) -> u32 {
    number.try_into().unwrap_or(u32::MAX)
}
