//! Joins what DWARF and the symbol table say into frames and variables.
//!
//! Invariant: whatever DWARF lacks, the symbol table still supplies.

use crate::demangle::{demangle, is_mangled};
use crate::dwarf::{Entry, Language, Part, Position, Unit};
use crate::expression::Expression;
use crate::mapping::Bytes;
use crate::symtab::Symbol;
use crate::{Frame, Name, Sought, Variable};

/// `symbol` is asked only if DWARF has no linkage name for the outermost function.
pub fn frames<'a>(unit: Option<Unit>, address: u64, symbol: impl Fn() -> Option<Symbol<'a>>) -> Vec<Frame> {
    let mut frames = unit.map(|unit| dwarf_frames(unit, address)).unwrap_or_default();
    let is_named = frames.last().and_then(|frame| frame.mangled.as_deref()).is_some_and(is_mangled);
    if !is_named && let Some(symbol) = symbol() {
        let mut outermost = frames.pop().unwrap_or_default();
        // A mangled symbol has the scope that GCC's DWARF omits for a lambda or a static function. Any other
        // is at best the same name, and at worst a clone's (`work.part.0`).
        let name = demangle(symbol.name);
        if outermost.function.is_none() || name != symbol.name {
            (outermost.function, outermost.scope) = (Some(name), None);
        }
        outermost.mangled = Some(symbol.name.to_owned());
        frames.push(outermost);
    }
    frames
}

fn dwarf_frames(unit: Unit, address: u64) -> Vec<Frame> {
    let mut position = unit.position(address);
    let scopes = unit.scopes_at(address);
    if scopes.is_empty() {
        return position.map(|position| frame_at(unit, position)).into_iter().collect();
    }
    let frame = |(depth, scope): (usize, &Entry)| {
        let here = std::mem::replace(&mut position, scope.call_position());
        let mangled = scope.linkage_name().map(text);
        let demangled = mangled.as_deref().map(demangle).filter(|name| Some(name) != mangled.as_ref());
        let is_bare = demangled.is_none() && unit.language() == Some(Language::Cpp);
        let qualifier = is_bare.then(|| scope.qualifier()).flatten();
        let function = demangled.or_else(|| scope.name().map(text));
        let place = here.map(|position| frame_at(unit, position)).unwrap_or_default();
        Frame {
            mangled: mangled.or_else(|| function.clone()),
            function,
            scope: qualifier,
            inlined: depth > 0,
            ..place
        }
    };
    scopes.iter().enumerate().rev().map(frame).collect()
}

fn frame_at(unit: Unit, position: Position) -> Frame {
    Frame {
        file: unit.file(position).map(|file| file.path.clone()),
        line: Some(position.line).filter(|&line| line != 0),
        column: Some(position.column).filter(|&column| column != 0 && position.line != 0),
        ..Frame::default()
    }
}

pub fn variable(symbol: &Symbol, entry: Option<Entry>, address: u64, sought: Sought) -> Variable {
    let (name, offset) = (variable_name(symbol, entry.as_ref()), address - symbol.address);
    let whole = Expression { root: name.clone(), steps: Vec::new(), is_rust: false };
    let part = match entry.and_then(|entry| entry.type_of()) {
        Some(of_type) => self::name(&whole, &of_type.part(offset, sought), sought),
        None => Name { expression: name.clone(), offset, ..Name::default() },
    };
    Variable { name, offset, size: symbol.size, part }
}

pub fn variable_name(symbol: &Symbol, entry: Option<&Entry>) -> String {
    // The symbol of a function static in C is `count.0` or `main.count`.
    let written = entry.filter(|_| !is_mangled(symbol.name)).and_then(Entry::name);
    written.map_or_else(
        || demangle(symbol.name).replace("(anonymous namespace)::", "").replace("[abi:cxx11]", ""),
        text,
    )
}

pub fn name(whole: &Expression, part: &Part, sought: Sought) -> Name {
    let expression = whole.then(&part.steps);
    Name {
        expression: if sought == Sought::Lock { expression.pointer() } else { expression }.to_string(),
        offset: part.offset,
        is_owner: false,
        nature: part.nature,
        lock_beside: part.lock.as_ref().map(|steps| whole.then(steps).to_string()),
    }
}

pub fn text(bytes: Bytes) -> String {
    String::from_utf8_lossy(&bytes).into_owned()
}
