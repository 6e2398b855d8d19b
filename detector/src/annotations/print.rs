//! `VALGRIND_PRINTF`: formats the program's arguments, and puts the text among the findings.
//!
//! Gives up: wide strings, `long double` and positional arguments. `%e` and `%g` print as `%f` does.

use std::iter::Peekable;
use std::str::Chars;

use reports::text_from_bytes;
use vm::{GuestAddr, memory, with_spare_descriptors};

use crate::event::Event;
use crate::lock;

const LONGEST_TEXT: usize = 1 << 16;
/// Where the general and the vector registers end in a `va_list`'s save area.
const GENERAL_END: u64 = 48;
const VECTOR_END: u64 = 176;

/// A copy of the program's `va_list`.
struct Arguments {
    general: u64,
    vector: u64,
    overflow: u64,
    saved: u64,
}

impl Arguments {
    fn read(list: GuestAddr) -> Option<Self> {
        let [offsets, overflow, saved] = memory::read_words(list).ok()?;
        Some(Self { general: offsets & 0xffff_ffff, vector: offsets >> 32, overflow, saved })
    }

    fn next(&mut self, is_float: bool) -> Option<u64> {
        let (base, cursor, step) = match is_float {
            false if self.general < GENERAL_END => (self.saved, &mut self.general, 8),
            true if self.vector < VECTOR_END => (self.saved, &mut self.vector, 16),
            _ => (0, &mut self.overflow, 8),
        };
        let value = memory::read_u64(GuestAddr(base.wrapping_add(*cursor))).ok()?;
        *cursor += step;
        Some(value)
    }

    fn number(&mut self, format: &mut Peekable<Chars>) -> Option<usize> {
        if format.next_if_eq(&'*').is_some() {
            return Some(((self.next(false)? as i32).unsigned_abs() as usize).min(LONGEST_TEXT));
        }
        let digits = std::iter::from_fn(|| format.next_if(char::is_ascii_digit)?.to_digit(10));
        Some(digits.fold(0, |number, digit| (number * 10 + digit as usize).min(LONGEST_TEXT)))
    }

    /// Formats the conversion that follows a `%`.
    fn convert(&mut self, format: &mut Peekable<Chars>) -> Option<String> {
        let run_of = |format: &mut Peekable<Chars>, set: &str| -> String {
            std::iter::from_fn(|| format.next_if(|&c| set.contains(c))).collect()
        };
        let flags = run_of(format, "-+ #0'");
        let width = self.number(format)?;
        let precision = if format.next_if_eq(&'.').is_some() { Some(self.number(format)?) } else { None };
        let unused_bits = match run_of(format, "hlzjtq").as_str() {
            "hh" => 56,
            "h" => 48,
            "" => 32,
            _ => 0,
        };
        let conversion = format.next()?;
        if conversion == '%' {
            return Some("%".into());
        }
        let value = self.next("fFeEgG".contains(conversion))?;
        let unsigned = value << unused_bits >> unused_bits;
        let text = match conversion {
            'd' | 'i' => (((value << unused_bits) as i64) >> unused_bits).to_string(),
            'u' => unsigned.to_string(),
            'o' => format!("{unsigned:o}"),
            'x' => format!("{unsigned:x}"),
            'X' => format!("{unsigned:X}"),
            'p' => format!("{value:#x}"),
            'c' => text_from_bytes(&[value as u8]),
            's' => read_text(GuestAddr(value), precision.unwrap_or(LONGEST_TEXT)).unwrap_or("(null)".into()),
            'f' | 'F' | 'e' | 'E' | 'g' | 'G' => {
                format!("{:.*}", precision.unwrap_or(6).min(64), f64::from_bits(value))
            }
            _ => return None,
        };
        let missing = width.saturating_sub(text.chars().count());
        Some(if flags.contains('-') {
            text + &" ".repeat(missing)
        } else if flags.contains('0') {
            let (sign, digits) = text.split_at(text.starts_with('-').into());
            [sign, &"0".repeat(missing), digits].concat()
        } else {
            " ".repeat(missing) + &text
        })
    }
}

fn read_text(string: GuestAddr, limit: usize) -> Option<String> {
    let mut bytes = vec![0; memory::string_length(string, limit as u64).ok()? as usize];
    memory::read(string, &mut bytes).ok().map(|()| text_from_bytes(&bytes))
}

fn format(format: GuestAddr, list: GuestAddr) -> Option<String> {
    let (format, mut arguments) = (read_text(format, LONGEST_TEXT)?, Arguments::read(list)?);
    let (mut format, mut text) = (format.chars().peekable(), String::new());
    while let Some(next) = format.next().filter(|_| text.len() < LONGEST_TEXT) {
        match next {
            '%' => text += arguments.convert(&mut format).as_deref().unwrap_or("?"),
            _ => text.push(next),
        }
    }
    Some(text)
}

impl Event<'_, '_> {
    /// Returns the length of the text.
    pub(super) fn print(&mut self, text: GuestAddr, list: GuestAddr, with_stack: bool) -> u64 {
        let text = format(text, list).unwrap_or_default();
        with_spare_descriptors(|| {
            let stack = if with_stack { self.present_stack() } else { Vec::new() };
            self.detector.reporter.message(&text, &stack);
        });
        text.len() as u64
    }

    /// The file's name and the line, or nothing.
    pub(super) fn source_location(&self, pc: GuestAddr) -> String {
        let frames = with_spare_descriptors(|| {
            let modules = lock(&self.detector.modules);
            modules.at(pc).and_then(|module| Some(module.symbols.as_ref()?.frames(module.offset(pc))))
        });
        let located = frames.into_iter().flatten().next().and_then(|frame| frame.file.zip(frame.line));
        located
            .map(|(file, line)| format!("{}:{line}", file.file_name().unwrap_or_default().display()))
            .unwrap_or_default()
    }
}
