//! Tells the moves that were compiled from atomic operations from all other moves.
//!
//! Invariant: `Plain` needs positive evidence, because a false one becomes a false report. The evidence is
//! tried from the firmest down: a compare-and-swap loop, the standard library's own functions, a static's
//! guard, the type of a global, and last the source text.
//! Gives up: a builtin such as `__atomic_load_n`, written directly in C++ whose source is gone, looks plain.

mod context;
mod guards;
mod handmade;
mod libraries;
mod operations;
mod statement;
mod update;

use std::time::SystemTime;

use rustc_hash::{FxHashMap, FxHashSet};

use self::context::Context;
use self::guards::Guards;
use self::libraries::Origin;
use self::statement::{Site, Statement};
use crate::dwarf::{Entry, Language, Position, Unit};
use crate::elf::Elf;
use crate::source::Sources;
use crate::symtab::Symbol;
use crate::{Access, Atomicity, demangle};

/// One instruction to classify.
pub struct Question<'a> {
    pub unit: Unit<'a>,
    pub address: u64,
    pub access: Access,
    /// The symbol at `access.global`.
    pub global: Option<Symbol<'a>>,
}

pub struct Classifier {
    module: Elf,
    built: Option<SystemTime>,
    guards: Guards,
    sources: Sources,
    units: FxHashMap<usize, UnitState>,
}

#[derive(Default)]
struct UnitState {
    /// For each of the unit's files.
    origins: Vec<Origin>,
    guard_positions: Option<FxHashSet<Position>>,
    context: Option<Context>,
}

impl Classifier {
    pub fn new(module: &Elf) -> Self {
        let (sources, units) = Default::default();
        Self { module: module.clone(), built: module.modified(), guards: Guards::new(module), sources, units }
    }

    pub fn classify(&mut self, question: &Question) -> Option<Atomicity> {
        let &Question { unit, address, .. } = question;
        if !question.access.store && update::starts_update(&self.module, address) {
            return Some(Atomicity::Atomic);
        }
        let position = unit.position(address)?;
        let state = self.units.entry(unit.id()).or_insert_with(|| UnitState {
            origins: unit.files().iter().map(|file| Origin::of(&file.path)).collect(),
            ..UnitState::default()
        });
        let origin = *state.origins.get(position.file as usize)?;
        let scope = unit.innermost_scope(address);
        let function = scope.as_ref().and_then(Entry::bare_name);
        let function = function.as_deref().unwrap_or_default();
        if origin == Origin::Atomics && position.line != 0 {
            return Some(libraries::judge(function, question.access.store));
        }

        let scope = scope?;
        // After link-time optimisation, the unit that holds the code is not the one that it was written in.
        let language = scope.origins().filter_map(|entry| entry.unit.language()).last()?;
        if libraries::is_atomic_function(function, origin, language) {
            return Some(Atomicity::Atomic);
        }
        match language {
            Language::C if is_atomic_global(question) => Some(Atomicity::Atomic),
            Language::Cpp if self.is_guard(question, position) => Some(Atomicity::Atomic),
            _ if position.line == 0 => None,
            Language::Other => None,
            Language::Rust
                if !question.access.store
                    && libraries::may_hide_load(function, &unit.file(position)?.path) =>
            {
                Some(Atomicity::Doubtful)
            }
            Language::Rust => Some(Atomicity::Plain),
            Language::C => {
                let (verdict, is_current) = self.read_source(question, &scope, position, origin, language)?;
                is_current.then_some(verdict)
            }
            Language::Cpp => match self.read_source(question, &scope, position, origin, language) {
                Some((verdict, true)) => Some(verdict),
                Some((Atomicity::Atomic | Atomicity::Unknown, false)) => None,
                _ if libraries::may_use_builtins(function, &unit.file(position)?.path, origin) => None,
                _ => Some(Atomicity::Plain),
            },
        }
    }

    fn is_guard(&mut self, question: &Question, position: Position) -> bool {
        let Question { unit, access, global, .. } = question;
        if access.store || access.size != 1 {
            return false;
        }
        if let Some(symbol) = global {
            return symbol.name.starts_with("_ZGV");
        }
        let state = self.units.entry(unit.id()).or_default();
        state.guard_positions.get_or_insert_with(|| self.guards.positions(*unit)).contains(&position)
    }

    /// What the source says, and whether it is still the text that was compiled.
    fn read_source(
        &mut self,
        question: &Question,
        scope: &Entry,
        position: Position,
        origin: Origin,
        language: Language,
    ) -> Option<(Atomicity, bool)> {
        let name = question.unit.file(position)?;
        let file = self.sources.get(&name.path)?;
        let statement = Statement::around(file.tokens(), file.tokens_at(position.line, position.column)?);
        let state = self.units.entry(question.unit.id()).or_default();
        // The standard library calls its builtins directly, so its many macros need not be followed.
        let context = (!origin.is_standard())
            .then(|| state.context.get_or_insert_with(|| Context::new(question.unit, &mut self.sources)));
        let global = question.global.as_ref().map(|symbol| demangle(symbol.name));
        let site = Site { scope, line: position.line, language, store: question.access.store };
        Some((
            statement.judge(&site, global.as_deref().map(identifier), context),
            file.is_current(name, self.built),
        ))
    }
}

fn is_atomic_global(question: &Question) -> bool {
    let part = || {
        let start = question.global.as_ref()?.address;
        let whole = question.unit.variable_at(start)?.type_of()?;
        Some(whole.part_at(question.access.global? - start).0)
    };
    part().is_some_and(|part| part.is_atomic())
}

/// The identifier in a symbol such as `ns::count`, `count.0` or `main.count`.
fn identifier(symbol: &str) -> &[u8] {
    let is_name = |part: &&str| part.starts_with(|first: char| !first.is_ascii_digit());
    symbol.rsplit([':', '.']).find(is_name).unwrap_or(symbol).as_bytes()
}
