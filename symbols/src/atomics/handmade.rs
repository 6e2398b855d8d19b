//! Atomic loads and stores that C spells without the language's help, as code older than C11 does.
//!
//! Invariant: the source marks the one access, on purpose. A variable that is merely `volatile` marks none.

use super::operations::Effects;
use crate::source::{Kind, Tokens};

const LONGEST_CAST: usize = 16;

/// Of all such operations in a macro's body.
pub fn in_macro(body: Tokens) -> Effects {
    let at = |at| if is_volatile_cast(body, at) { Effects::BOTH } else { assembly_move(body, at) };
    (0..body.len()).map(at).fold(Effects::NONE, |all, one| all | one)
}

fn is_volatile(word: &[u8]) -> bool {
    matches!(word, b"volatile" | b"__volatile" | b"__volatile__")
}

/// The `*(volatile typeof(x) *)` of a `READ_ONCE`, from its first `*`.
fn is_volatile_cast(tokens: Tokens, star: usize) -> bool {
    let opens = tokens.text(star) == b"*" && tokens.after(star) == b"(";
    let close = opens.then(|| tokens.partner(star + 1)).flatten();
    close.is_some_and(|close| {
        close - star <= LONGEST_CAST
            && tokens.before(close) == b"*"
            && (star..close).any(|at| is_volatile(tokens.text(at)))
    })
}

/// Of `asm volatile` at `keyword`, if it is one move that either reads or writes one operand in memory.
pub fn assembly_move(tokens: Tokens, keyword: usize) -> Effects {
    let open = keyword + 2;
    let starts = Effects::of_builtin(tokens.text(keyword)) == Some(Effects::OPAQUE)
        && is_volatile(tokens.after(keyword))
        && tokens.text(open) == b"(";
    let Some(close) = starts.then(|| tokens.partner(open)).flatten() else { return Effects::NONE };
    let operands = (open..close).find(|&at| tokens.text(at).starts_with(b":")).unwrap_or(close);
    // A macro may be given the mnemonic.
    let is_move = tokens.is(open + 1, Kind::Identifier) || tokens.after(open).starts_with(b"\"mov");
    let template: String = (open + 1..operands).map(|at| String::from_utf8_lossy(tokens.text(at))).collect();
    let instructions = template.split(';').flat_map(|part| part.split("\\n"));
    let is_single = instructions.filter(|instruction| instruction.contains('%')).count() == 1;
    let constraints = (operands..close).filter(|&at| tokens.after(at) == b"(").map(|at| tokens.text(at));
    let in_memory: Vec<_> =
        constraints.filter(|text| text.starts_with(b"\"") && text.contains(&b'm')).collect();
    match in_memory[..] {
        [b"\"m\""] if is_move && is_single => Effects::LOADS,
        [b"\"=m\""] if is_move && is_single => Effects::STORES,
        _ => Effects::NONE,
    }
}
