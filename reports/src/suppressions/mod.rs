//! Suppressions, in Valgrind's syntax and in ThreadSanitizer's.
//!
//! Invariant: an entry is tried on the stack of every event of a finding. Valgrind looks at a race's later
//! access alone, but which one is later depends on the schedule, and ours is not Valgrind's.

mod frames;
mod generate;
mod sanitizer;
mod valgrind;

use std::io::Read;
use std::path::Path;

use serde::{Deserialize, Serialize};
use wildmatch::WildMatchPattern;

pub(crate) use generate::entry_for;
pub(crate) use valgrind::helgrind_kind;

use crate::escape::path_text;
use crate::frame::without_parameters;
use crate::text::concise;
use crate::{Error, Finding, Frame, text_from_bytes};

/// The largest files of real projects are a hundred times smaller.
const LARGEST_FILE: u64 = 16 << 20;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Suppressions(Vec<Suppression>);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Suppression {
    pub name: String,
    /// The file and line, since many entries keep the name that their generator gave them.
    pub origin: String,
    rule: Rule,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
enum Rule {
    Valgrind(valgrind::Entry),
    Sanitizer(sanitizer::Entry),
}

/// A line that is neither blank nor a comment, with its number.
type Line<'a> = (usize, &'a str);

/// A line's number, and what is wrong with it.
type Malformed = (usize, String);

impl Suppressions {
    pub fn load(&mut self, path: &Path) -> Result<(), Error> {
        let (name, mut bytes) = (path_text(path), Vec::new());
        std::fs::File::open(path)
            .and_then(|file| file.take(LARGEST_FILE + 1).read_to_end(&mut bytes))
            .map_err(|error| Error::reading(path, &error))?;
        if bytes.len() as u64 > LARGEST_FILE {
            return Err(Error::new(format!("{name} is over 16 MiB, too large for a file of suppressions")));
        }
        self.parse(&name, &text_from_bytes(&bytes))
            .map_err(|(line, problem)| Error::new(format!("{name}:{line}: {problem}")))
    }

    pub fn parse(&mut self, file: &str, text: &str) -> Result<(), Malformed> {
        if text.contains('\0') {
            return Err((1, "this is not UTF-8 text; if it is UTF-16, save it as UTF-8".to_owned()));
        }
        let text = text.replace("\r\n", "\n");
        // Files that were joined end to end have a byte order mark in the middle.
        let lines = text.split(['\n', '\r']).map(|line| line.trim_start_matches('\u{feff}').trim());
        let mut lines = (1..).zip(lines).filter(|(_, line)| !line.is_empty() && !line.starts_with('#'));
        while let Some((number, line)) = lines.next() {
            let line = without_comment(line);
            let entry = match line {
                "{" => {
                    valgrind::parse(number, &mut lines)?.map(|(name, entry)| (name, Rule::Valgrind(entry)))
                }
                _ => sanitizer::parse((number, line))?.map(|entry| (line, Rule::Sanitizer(entry))),
            };
            self.0.extend(entry.map(|(name, rule)| Suppression {
                name: name.to_owned(),
                origin: format!("{file}:{number}"),
                rule,
            }));
        }
        Ok(())
    }

    /// The first entry that matches.
    pub fn hiding(&self, finding: &Finding) -> Option<&Suppression> {
        self.0.iter().find(|suppression| match &suppression.rule {
            Rule::Valgrind(entry) => entry.matches(finding),
            Rule::Sanitizer(entry) => entry.matches(finding),
        })
    }
}

/// A pattern on a whole text, in which `*` stands for any characters and `ONE` for one.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
struct Glob<const ONE: char>(WildMatchPattern<'*', ONE>);

impl<const ONE: char> Glob<ONE> {
    fn matches(&self, text: Option<&str>) -> bool {
        text.is_some_and(|text| self.0.matches(text))
    }

    /// By its demangled name, in full or as a report prints it.
    fn matches_function(&self, frame: &Frame) -> bool {
        let Some(function) = frame.function.as_deref() else { return false };
        let is_plain = frame.scope.is_none() && !function.contains(['(', '<', '[']);
        self.0.matches(function)
            || !is_plain
                && frame.qualified_function().is_some_and(|whole| {
                    [&whole, without_parameters(function), &concise::name(&whole)]
                        .iter()
                        .any(|name| self.0.matches(name))
                })
    }
}

impl<const ONE: char> From<String> for Glob<ONE> {
    fn from(pattern: String) -> Self {
        Self(WildMatchPattern::new(&pattern))
    }
}

impl<const ONE: char> From<Glob<ONE>> for String {
    fn from(glob: Glob<ONE>) -> Self {
        glob.0.pattern()
    }
}

/// A `#` starts a comment only after a space, since the names of lambdas have one.
fn without_comment(line: &str) -> &str {
    let start =
        line.match_indices('#').map(|(at, _)| at).find(|&at| line[..at].ends_with(char::is_whitespace));
    line[..start.unwrap_or(line.len())].trim_end()
}

/// The row of a table that has this name, in any letter case.
fn named<T: Copy>(table: &[(&str, T)], name: &str) -> Option<T> {
    table.iter().find(|(known, _)| known.eq_ignore_ascii_case(name.trim())).map(|&(_, value)| value)
}

/// The start of a line, to quote in a complaint.
fn quoted(line: &str) -> String {
    format!("`{}`", &line[..line.floor_char_boundary(60)])
}
