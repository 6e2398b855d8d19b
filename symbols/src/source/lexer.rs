//! Splits C and C++ into tokens, without preprocessing.
//!
//! Invariant: any bytes at all give tokens, in linear time. A directive is one token, and both branches of
//! an `#if` are kept.

use std::ops::Range;

use memchr::{memchr, memchr_iter, memmem};

/// How far a bracket's partner is looked for.
const LONGEST_GROUP: usize = 4096;

const OPERATORS: &[&[u8]] = &[
    b"->", b"++", b"--", b"&&", b"||", b"::", b"==", b"!=", b"<=", b">=", b"+=", b"-=", b"*=", b"/=", b"%=",
    b"&=", b"|=", b"^=",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Identifier,
    Literal,
    Punctuation,
    Directive,
}

#[derive(Clone, Copy)]
pub struct Token {
    start: u32,
    end: u32,
    pub kind: Kind,
}

impl Token {
    pub fn range(self) -> Range<usize> {
        self.start as usize..self.end as usize
    }
}

/// A file's tokens, by index. Beyond either end, their text is empty.
#[derive(Clone, Copy)]
pub struct Tokens<'a> {
    text: &'a [u8],
    tokens: &'a [Token],
}

impl<'a> Tokens<'a> {
    pub fn new(text: &'a [u8], tokens: &'a [Token]) -> Self {
        Self { text, tokens }
    }

    pub fn len(self) -> usize {
        self.tokens.len()
    }

    pub fn text(self, index: usize) -> &'a [u8] {
        self.tokens.get(index).map_or(&[], |token| &self.text[token.range()])
    }

    pub fn before(self, index: usize) -> &'a [u8] {
        self.text(index.wrapping_sub(1))
    }

    pub fn after(self, index: usize) -> &'a [u8] {
        self.text(index + 1)
    }

    pub fn is(self, index: usize, kind: Kind) -> bool {
        self.tokens.get(index).is_some_and(|token| token.kind == kind)
    }

    pub fn offset(self, index: usize) -> usize {
        self.tokens.get(index).map_or(self.text.len(), |token| token.range().start)
    }

    pub fn overlapping(self, bytes: &Range<usize>) -> Range<usize> {
        let first = self.tokens.partition_point(|token| token.range().end <= bytes.start);
        first..self.tokens.partition_point(|token| token.range().start < bytes.end)
    }

    /// The bracket that closes or opens the one at `index`.
    pub fn partner(self, index: usize) -> Option<usize> {
        let step = |at: usize| match self.text(at) {
            b"(" | b"[" | b"{" => 1,
            b")" | b"]" | b"}" => -1,
            _ => 0,
        };
        let (direction, mut depth) = (step(index), 0);
        let candidates = (0..LONGEST_GROUP as isize).map_while(|i| index.checked_add_signed(i * direction));
        candidates.take_while(|&at| direction != 0 && at < self.len()).find(|&at| {
            depth += step(at);
            depth == 0
        })
    }
}

/// In a macro's body, `#` is an operator and starts no directive.
pub fn tokenize(text: &[u8], is_macro_body: bool) -> Vec<Token> {
    let (mut tokens, mut at) = (Vec::new(), 0);
    while at < text.len() {
        let (length, kind) = next_token(&text[at..], is_macro_body);
        let end = (at + length).min(text.len());
        tokens.extend(kind.map(|kind| Token { start: at as u32, end: end as u32, kind }));
        at = end;
    }
    tokens
}

/// The length of what `text` starts with, and its kind unless it is blank or a comment.
fn next_token(text: &[u8], is_macro_body: bool) -> (usize, Option<Kind>) {
    match text {
        [b'/', b'/', ..] => (logical_line(text), None),
        [b'/', b'*', rest @ ..] => (memmem::find(rest, b"*/").map_or(text.len(), |end| end + 4), None),
        [b'#', ..] if !is_macro_body => (logical_line(text), Some(Kind::Directive)),
        [b'R', b'"', rest @ ..] if let Some(length) = raw_string(rest) => (2 + length, Some(Kind::Literal)),
        [quote @ (b'"' | b'\''), rest @ ..] => (1 + quoted(rest, *quote), Some(Kind::Literal)),
        [b'0'..=b'9', ..] => (run(text, |byte| is_word(byte) || b".'".contains(&byte)), Some(Kind::Literal)),
        [first, ..] if is_word(*first) => (run(text, is_word), Some(Kind::Identifier)),
        [first, ..] if first.is_ascii_whitespace() || *first == b'\\' => (1, None),
        _ if OPERATORS.iter().any(|operator| text.starts_with(operator)) => (2, Some(Kind::Punctuation)),
        _ => (1, Some(Kind::Punctuation)),
    }
}

/// Each directive, found without tokenizing, so one inside a comment counts too.
pub fn directives(text: &[u8]) -> impl Iterator<Item = Range<usize>> {
    let mut end = 0;
    memchr_iter(b'#', text).filter_map(move |start| {
        let previous = || text[..start].iter().rfind(|byte| !b" \t".contains(byte));
        if start < end || previous().is_some_and(|&byte| byte != b'\n') {
            return None;
        }
        end = start + logical_line(&text[start..]);
        Some(start..end)
    })
}

/// Splits off the first word, after any blanks.
pub fn split_word(text: &[u8]) -> (&[u8], &[u8]) {
    let text = text.trim_ascii_start();
    text.split_at(run(text, is_word))
}

fn is_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'$' || !byte.is_ascii()
}

fn run(text: &[u8], belongs: impl Fn(u8) -> bool) -> usize {
    text.iter().position(|&byte| !belongs(byte)).unwrap_or(text.len())
}

fn logical_line(text: &[u8]) -> usize {
    let is_continued = |end: usize| text[..end].ends_with(b"\\") || text[..end].ends_with(b"\\\r");
    memchr_iter(b'\n', text).find(|&end| !is_continued(end)).unwrap_or(text.len())
}

/// An unclosed quote ends with its line, as an apostrophe in `#if 0` prose has to.
fn quoted(text: &[u8], quote: u8) -> usize {
    let mut at = 0;
    while let Some(&byte) = text.get(at).filter(|&&byte| byte != b'\n') {
        at += if byte == b'\\' { 2 } else { 1 };
        if byte == quote {
            break;
        }
    }
    at
}

fn raw_string(text: &[u8]) -> Option<usize> {
    const LONGEST_DELIMITER: usize = 16;
    let delimiter = &text[..memchr(b'(', &text[..text.len().min(LONGEST_DELIMITER + 1)])?];
    let closing = [b")", delimiter, b"\""].concat();
    Some(memmem::find(text, &closing).map_or(text.len(), |at| at + closing.len()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn split(text: &str) -> Vec<&str> {
        tokenize(text.as_bytes(), false).iter().map(|token| &text[token.range()]).collect()
    }

    #[test]
    fn comments_literals_and_directives_hide_their_contents() {
        assert_eq!(split("a->b /* ; */ = 1'000; // c"), ["a", "->", "b", "=", "1'000", ";"]);
        assert_eq!(split(r#"f("\";", R"x(")x")"#), ["f", "(", r#""\";""#, ",", r#"R"x(")x""#, ")"]);
        assert_eq!(split("#define A \\\r\n b\nc"), ["#define A \\\r\n b", "c"]);
    }

    #[test]
    fn unfinished_text_ends_cleanly() {
        for text in ["\"\\", "/*", "R\"(", "R\"", "'", "#"] {
            split(text);
        }
    }
}
