//! Judges a move by the C or C++ statement that the line table puts it in.
//!
//! Invariant: a statement with an atomic operation in the move's direction gives `Plain` only if the move
//! names a global that the operation does not. Columns are good evidence for an atomic move, but an optimiser
//! may give it the column of whatever uses its value.

use std::ops::Range;

use super::context::Context;
use super::handmade;
use super::operations::{Effects, is_atomic_type, openmp_words};
use crate::Atomicity;
use crate::dwarf::{Entry, Language, Type};
use crate::source::{Kind, Tokens};

/// In tokens, either side of the position.
const LONGEST_STATEMENT: usize = 512;
/// In steps, such as `->next` or `[i]`.
const LONGEST_DESIGNATOR: usize = 16;

const CONTROL_KEYWORDS: &[&[u8]] = &[b"if", b"while", b"for", b"switch"];
const OTHER_KEYWORDS: &[&[u8]] = &[b"return", b"sizeof", b"else", b"do", b"case"];

/// What the debug information says about the move.
pub struct Site<'a> {
    pub scope: &'a Entry<'a>,
    pub line: u32,
    pub language: Language,
    pub store: bool,
}

/// A simple statement, or the head of a compound one. All ranges are of tokens.
pub struct Statement<'a> {
    tokens: Tokens<'a>,
    range: Range<usize>,
    /// What the line table points at. Everything that a macro expands to, arguments included, is at its name.
    focus: Range<usize>,
}

/// Part of a statement that may be atomic.
struct Operation {
    /// The operation's name and the object that it acts on.
    span: Range<usize>,
    effects: Effects,
}

impl<'a> Statement<'a> {
    pub fn around(tokens: Tokens<'a>, at: Range<usize>) -> Self {
        let focus = at.start..call_end(tokens, at.end - 1);
        let start = statement_start(tokens, at.start);
        Self { tokens, range: start..statement_end(tokens, focus.end), focus }
    }

    /// `global` is the variable that the move names. Without a `context`, only builtins are looked for.
    pub fn judge(&self, site: &Site, global: Option<&[u8]>, mut context: Option<&mut Context>) -> Atomicity {
        if let Some(verdict) = self.judge_openmp(site.store) {
            return verdict;
        }
        let (mut atomic, mut opaque) = (Vec::new(), Vec::new());
        for at in self.range.clone().filter(|&at| self.tokens.is(at, Kind::Identifier)) {
            match self.operation(at, site, context.as_deref_mut()) {
                Some(Operation { span, effects }) if effects.has(site.store) => atomic.push(span),
                Some(Operation { span, effects }) if effects.opaque => opaque.push(span),
                _ => {}
            }
        }
        let is_in_focus = |span: &Range<usize>| span.start < self.focus.end && self.focus.start < span.end;
        if atomic.is_empty() {
            return if opaque.iter().any(is_in_focus) { Atomicity::Unknown } else { Atomicity::Plain };
        }
        let is_outside = |at: &usize| !atomic.iter().any(|span| span.contains(at));
        let mut uses = self.range.clone().filter(|&at| Some(self.tokens.text(at)) == global).peekable();
        if uses.peek().is_some() {
            // In `atomic_load(&queue->head)`, the load of `queue` is an ordinary one.
            let is_plain = uses.all(|at| is_outside(&at) || self.tokens.after(at) == b"->");
            return if is_plain && opaque.is_empty() { Atomicity::Plain } else { Atomicity::Atomic };
        }
        let reaches_memory = |at| matches!(self.tokens.text(at), b"->" | b"[" | b"*" | b".");
        if atomic.iter().any(is_in_focus) || !self.range.clone().filter(is_outside).any(reaches_memory) {
            Atomicity::Atomic
        } else {
            Atomicity::Unknown
        }
    }

    fn judge_openmp(&self, store: bool) -> Option<Atomicity> {
        let tokens = self.tokens;
        let directive = |at: usize| tokens.is(at, Kind::Directive).then(|| tokens.text(at));
        if let Some(text) = directive(self.focus.start)
            && Effects::of_pragma(text).is_none()
        {
            // This is code that the compiler made up, which for a reduction includes atomic updates.
            let is_reduction = openmp_words(text)?.any(|word| word == b"reduction");
            return Some(if is_reduction && !store { Atomicity::Atomic } else { Atomicity::Unknown });
        }
        // `omp atomic capture` may govern a block of two statements.
        let mut first = self.range.start;
        if tokens.before(first) == b";" {
            first = statement_start(tokens, first - 1);
        }
        let block = (tokens.before(first) == b"{").then(|| first.wrapping_sub(2));
        let candidates = [Some(self.focus.start), self.range.start.checked_sub(1), block];
        let effects = candidates.into_iter().find_map(|at| Effects::of_pragma(directive(at?)?))?;
        effects.has(store).then_some(Atomicity::Atomic)
    }

    fn operation(&self, at: usize, site: &Site, context: Option<&mut Context>) -> Option<Operation> {
        let (tokens, name) = (self.tokens, self.tokens.text(at));
        let is_call = tokens.after(at) == b"(";
        let declared = || site.scope.origins().any(|entry| entry.unit.declares(name));
        let generic = || Effects::of_generic(name).filter(|_| is_call && site.language == Language::C);
        if let Some(effects) = Effects::of_builtin(name).or_else(generic) {
            let end = if effects.opaque { self.range.end } else { first_argument_end(tokens, at) };
            return Some(Operation { span: at..end, effects: effects | handmade::assembly_move(tokens, at) });
        }
        if name == b"_Pragma" {
            return Some(Operation {
                span: self.range.clone(),
                effects: Effects::of_pragma(tokens.text(at + 2))?,
            });
        }
        let context = context?;
        let span = at..call_end(tokens, at);
        if let Some(effects) = context.macro_effects(name) {
            return Some(Operation { span, effects });
        }
        if site.language == Language::C
            && let Some(operation) = self.atomic_object(at, site, context)
        {
            return Some(operation);
        }
        let is_keyword = CONTROL_KEYWORDS.contains(&name) || OTHER_KEYWORDS.contains(&name);
        let is_member = matches!(tokens.before(at), b"." | b"->" | b"::");
        let is_upper_case = name.len() > 2 && !name.iter().any(u8::is_ascii_lowercase);
        let may_be_macro = is_upper_case || (is_call && context.is_incomplete);
        let is_unknown = || !declared() && site.scope.variable(name, site.line).is_none();
        (at == self.focus.start && may_be_macro && !is_keyword && !is_member && is_unknown())
            .then_some(Operation { span, effects: Effects::OPAQUE })
    }

    /// A use of an `_Atomic` object as if it were an ordinary one: `while (!s->ready)`.
    fn atomic_object(&self, at: usize, site: &Site, context: &Context) -> Option<Operation> {
        let (tokens, name) = (self.tokens, self.tokens.text(at));
        if is_atomic_type(name) && tokens.before(at) == b"(" {
            // A cast.
            return Some(Operation { span: self.range.clone(), effects: Effects::LOADS });
        }
        let lines = context.atomic_declarations(name);
        if lines.is_empty() && !site.scope.origins().any(|entry| entry.unit.has_atomic_types()) {
            return None;
        }
        let (start, mut end) = (designator_start(tokens, at), at);
        while tokens.after(end) == b"[" {
            end = tokens.partner(end + 1)?;
        }
        // Also as in `*(p + i)`.
        let is_dereferenced = tokens.before(start - usize::from(tokens.before(start) == b"(")) == b"*";
        let is_atomic = match self.resolve(start..end + 1, site) {
            Some((_, found)) if found.is_atomic() => true,
            Some((_, found)) if found.target().is_some_and(|target| target.is_atomic()) => is_dereferenced,
            Some(_) if site.scope.unit.marks_atomic_types() => false,
            Some((entry, _)) if let Some(line) = entry.declaration_line() => lines.contains(&line),
            _ => !lines.is_empty(),
        };
        let is_address = tokens.before(start) == b"&"
            && matches!(tokens.before(start - 1), b"(" | b"," | b"=")
            && !matches!(tokens.after(end), b"->" | b".");
        let effects = if tokens.after(end) == b"=" { Effects::STORES } else { Effects::LOADS };
        let start = start - usize::from(tokens.before(start) == b"*");
        (is_atomic && !is_address).then_some(Operation { span: start..end + 1, effects })
    }

    /// The declaration of the last name in a designator such as `a->b.c[i]`, and the type of the whole.
    fn resolve<'s>(&self, designator: Range<usize>, site: &Site<'s>) -> Option<(Entry<'s>, Type<'s>)> {
        let tokens = self.tokens;
        if matches!(tokens.before(designator.start), b"." | b"->") {
            return None;
        }
        let mut entry = site.scope.variable(tokens.text(designator.start), site.line)?;
        let (mut found, mut at) = (entry.type_of()?, designator.start + 1);
        while at < designator.end {
            if tokens.text(at) == b"[" {
                // An array of several dimensions is one type, which the first subscript already left.
                (found, at) = (found.target().unwrap_or(found), tokens.partner(at)? + 1);
            } else {
                let structure = if tokens.text(at) == b"->" { found.target()? } else { found };
                entry = structure.member(tokens.after(at))?;
                (found, at) = (entry.type_of()?, at + 2);
            }
        }
        Some((entry, found))
    }
}

/// From the `c` of `a->b[i].c` back to the `a`, or as far as it is that simple.
fn designator_start(tokens: Tokens, mut start: usize) -> usize {
    for _ in 0..LONGEST_DESIGNATOR {
        if !matches!(tokens.before(start), b"." | b"->") {
            break;
        }
        let mut base = start.wrapping_sub(2);
        while tokens.text(base) == b"]" {
            base = tokens.partner(base).map_or(usize::MAX, |open| open.wrapping_sub(1));
        }
        if !tokens.is(base, Kind::Identifier) {
            break;
        }
        start = base;
    }
    start
}

/// The end of the token at `at`, with its arguments if it is called.
fn call_end(tokens: Tokens, at: usize) -> usize {
    let is_call = tokens.is(at, Kind::Identifier) && tokens.after(at) == b"(";
    is_call.then(|| tokens.partner(at + 1)).flatten().unwrap_or(at) + 1
}

fn first_argument_end(tokens: Tokens, name: usize) -> usize {
    let (mut at, end) = (name + 2, call_end(tokens, name));
    while at < end && tokens.text(at) != b"," {
        at = tokens.partner(at).map_or(at, |partner| partner.max(at)) + 1;
    }
    at.min(end)
}

/// Whether the `)` at `at` ends the head of an `if` or a loop.
fn ends_head(tokens: Tokens, at: usize) -> bool {
    tokens.text(at) == b")"
        && tokens.partner(at).is_some_and(|open| CONTROL_KEYWORDS.contains(&tokens.before(open)))
}

fn statement_start(tokens: Tokens, from: usize) -> usize {
    let mut start = from;
    while start > from.saturating_sub(LONGEST_STATEMENT) {
        let previous = start - 1;
        start = match tokens.text(previous) {
            b";" | b"{" | b"}" | b"else" | b"do" => break,
            text if tokens.is(previous, Kind::Directive) && openmp_words(text).is_some() => break,
            b")" if ends_head(tokens, previous) => break,
            b")" => tokens.partner(previous).unwrap_or(previous),
            _ => previous,
        };
    }
    start
}

/// The end of the statement that runs at least to `least`.
fn statement_end(tokens: Tokens, least: usize) -> usize {
    let mut end = least;
    while end < tokens.len().min(least + LONGEST_STATEMENT) {
        if matches!(tokens.before(end), b";" | b"{" | b"}") || ends_head(tokens, end - 1) {
            break;
        }
        end = if tokens.text(end) == b"(" { tokens.partner(end).unwrap_or(end) + 1 } else { end + 1 };
    }
    end
}
