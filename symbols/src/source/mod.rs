//! C and C++ source files, as far as they tell atomic operations from others.
//!
//! Invariant: a file is read once per module, and split into tokens only if code in it is asked about or it
//! declares something atomic.

mod lexer;

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use rustc_hash::{FxHashMap, FxHashSet};

pub use lexer::{Kind, Tokens};

use crate::dwarf::SourceName;
use crate::mapping;

const LARGEST_FILE: u64 = 64 << 20;
/// For all of a module's sources together. Beyond it, files count as missing.
const LARGEST_TOTAL: u64 = 512 << 20;

#[derive(Default)]
pub struct Sources {
    /// Under every path that a file was asked for by, and under its canonical one.
    files: FxHashMap<PathBuf, Option<Arc<SourceFile>>>,
    total_size: u64,
}

pub struct SourceFile {
    pub path: PathBuf,
    pub text: Vec<u8>,
    /// The operand of each `#include`, without its quotes or brackets.
    pub includes: Vec<PathBuf>,
    /// The text after the name in each `#define`, whichever branch of an `#if` it is in.
    macros: FxHashMap<Box<[u8]>, Vec<Range<usize>>>,
    modified: Option<SystemTime>,
    md5: OnceLock<[u8; 16]>,
    tokens: OnceLock<Vec<lexer::Token>>,
    line_starts: OnceLock<Vec<usize>>,
}

impl Sources {
    pub fn get(&mut self, path: &Path) -> Option<Arc<SourceFile>> {
        if let Some(known) = self.files.get(path) {
            return known.clone();
        }
        let file = self.read(path);
        self.files.insert(path.to_owned(), file.clone());
        file
    }

    fn read(&mut self, path: &Path) -> Option<Arc<SourceFile>> {
        let modified = path.metadata().ok()?.modified().ok();
        let path = path.canonicalize().ok()?;
        let read = |path: &PathBuf| {
            let text = mapping::read(path, LARGEST_FILE.min(LARGEST_TOTAL - self.total_size))?;
            self.total_size += text.len() as u64;
            Some(Arc::new(SourceFile::new(path.clone(), text, modified)))
        };
        self.files.entry(path).or_insert_with_key(read).clone()
    }
}

impl SourceFile {
    fn new(path: PathBuf, text: Vec<u8>, modified: Option<SystemTime>) -> Self {
        let (mut includes, mut macros) = (Vec::new(), FxHashMap::<_, Vec<_>>::default());
        for directive in lexer::directives(&text) {
            let (keyword, rest) = lexer::split_word(&text[directive.start + 1..directive.end]);
            match keyword {
                b"define" => {
                    let (name, body) = lexer::split_word(rest);
                    macros.entry(name.into()).or_default().push(directive.end - body.len()..directive.end);
                }
                b"include" => {
                    let name = rest.split(|byte| b"\"<>".contains(byte)).nth(1);
                    includes.extend(name.map(|name| crate::locate::as_path(name).to_owned()));
                }
                _ => {}
            }
        }
        let (md5, tokens, line_starts) = Default::default();
        Self { path, text, includes, macros, modified, md5, tokens, line_starts }
    }

    /// Whether this is still the text that was compiled. GCC records no checksum, which leaves the clock.
    pub fn is_current(&self, name: &SourceName, built: Option<SystemTime>) -> bool {
        match name.md5 {
            Some(md5) => md5 == *self.md5.get_or_init(|| md5::compute(&self.text).0),
            None => self.modified.zip(built).is_none_or(|(modified, built)| modified <= built),
        }
    }

    pub fn definitions(&self, name: &[u8]) -> impl Iterator<Item = &[u8]> + use<'_> {
        self.macros.get(name).into_iter().flatten().map(|body| &self.text[body.clone()])
    }

    pub fn tokens(&self) -> Tokens<'_> {
        Tokens::new(&self.text, self.tokens.get_or_init(|| lexer::tokenize(&self.text, false)))
    }

    /// The token at a line and column, or all of the line's if the column is 0. `None` means that this
    /// cannot be the text that was compiled.
    pub fn tokens_at(&self, line: u32, column: u32) -> Option<Range<usize>> {
        let starts = self.line_starts();
        let start = *starts.get((line as usize).checked_sub(1)?)?;
        let end = starts.get(line as usize).copied().unwrap_or(self.text.len());
        let bytes =
            if column == 0 { start..end } else { start + column as usize - 1..start + column as usize };
        Some(self.tokens().overlapping(&bytes)).filter(|tokens| bytes.end <= end && !tokens.is_empty())
    }

    pub fn line_of(&self, token: usize) -> u64 {
        let offset = self.tokens().offset(token);
        self.line_starts().partition_point(|&start| start <= offset) as u64
    }

    fn line_starts(&self) -> &[usize] {
        self.line_starts.get_or_init(|| {
            std::iter::once(0).chain(memchr::memchr_iter(b'\n', &self.text).map(|at| at + 1)).collect()
        })
    }
}

/// Runs `work` on the tokens of a macro's definition.
pub fn with_tokens<R>(definition: &[u8], work: impl FnOnce(Tokens) -> R) -> R {
    work(Tokens::new(definition, &lexer::tokenize(definition, true)))
}

/// The identifiers and literals in a macro's definition, other than its parameters.
pub fn words(definition: &[u8]) -> impl Iterator<Item = &[u8]> {
    let parameters = definition.starts_with(b"(").then(|| memchr::memchr(b')', definition)).flatten();
    let (parameters, body) = definition.split_at(parameters.unwrap_or(0));
    let parameters: FxHashSet<_> = all_words(parameters).collect();
    all_words(body).filter(move |word| !parameters.contains(word))
}

fn all_words(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    let is_word = |token: &lexer::Token| matches!(token.kind, Kind::Identifier | Kind::Literal);
    lexer::tokenize(text, true).into_iter().filter(is_word).map(|token| &text[token.range()])
}
