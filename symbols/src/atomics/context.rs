//! What a unit's own source and headers declare: macros, and the names of atomic objects.
//!
//! Invariant: errs towards finding too much. Every definition of a macro counts, whichever `#if` it is under.
//! Gives up: the compiler's search path is not recorded, so headers are sought near the unit's other files.

use std::cell::OnceCell;
use std::path::Path;
use std::sync::Arc;

use memchr::memmem;
use rustc_hash::{FxHashMap, FxHashSet};

use super::handmade;
use super::libraries::Origin;
use super::operations::{Effects, is_atomic_type};
use crate::dwarf::Unit;
use crate::source::{self, Kind, SourceFile, Sources, Tokens};

const SYSTEM_DIRECTORIES: &[&str] = &["/usr/include", "/usr/include/x86_64-linux-gnu", "/usr/local/include"];
const MOST_DIRECTORIES: usize = 64;
const MOST_FILES: usize = 4096;
const LONGEST_DECLARATION: usize = 256;

/// From a name to the lines that declare it.
type Declarations = FxHashMap<Box<[u8]>, Vec<u64>>;

pub struct Context {
    files: Vec<Arc<SourceFile>>,
    /// Some header of the program's was not found, so any name that looks like a call may be a macro.
    pub is_incomplete: bool,
    macros: FxHashMap<Box<[u8]>, Option<Effects>>,
    atomic_names: OnceCell<Declarations>,
}

impl Context {
    pub fn new(unit: Unit, sources: &mut Sources) -> Self {
        let named = unit.files().iter().map(|file| file.path.as_path());
        let named: Vec<_> = named.filter(|path| !Origin::of(path).is_standard()).collect();
        let directories = search_path(&named);
        let mut pending: Vec<_> = named.iter().filter_map(|path| sources.get(path)).collect();
        let (mut files, mut seen, mut searched) = (Vec::new(), FxHashSet::default(), FxHashSet::default());
        let mut is_incomplete = false;
        while let Some(file) = pending.pop().filter(|_| files.len() < MOST_FILES) {
            if !seen.insert(Arc::as_ptr(&file)) {
                continue;
            }
            for name in file.includes.iter().filter(|name| !is_the_compilers(name)) {
                if let Some(beside) = sources.get(&file.path.with_file_name(name)) {
                    pending.push(beside);
                } else if searched.insert(name.clone()) {
                    let found = directories.iter().find_map(|directory| sources.get(&directory.join(name)));
                    is_incomplete |= found.is_none() && Origin::of(&file.path) == Origin::Program;
                    pending.extend(found);
                }
            }
            files.push(file);
        }
        Self { files, is_incomplete, macros: FxHashMap::default(), atomic_names: OnceCell::new() }
    }

    /// The effects of all that `name` expands to, or `None` if it is not a macro that we know.
    pub fn macro_effects(&mut self, name: &[u8]) -> Option<Effects> {
        if let Some(&known) = self.macros.get(name) {
            return known;
        }
        let effects = self.expand(name);
        self.macros.insert(name.into(), effects);
        effects
    }

    fn expand(&self, name: &[u8]) -> Option<Effects> {
        let definitions = |name| self.files.iter().flat_map(move |file| file.definitions(name));
        let mut bodies: Vec<_> = definitions(name).collect();
        bodies.first()?;
        let (mut effects, mut seen) = (Effects::NONE, FxHashSet::from_iter([name]));
        while let Some(body) = bodies.pop() {
            effects = effects | source::with_tokens(body, handmade::in_macro);
            for word in source::words(body).filter(|word| seen.insert(word)) {
                let known = Effects::of_builtin(word).or_else(|| Effects::of_generic(word));
                match known.or_else(|| Effects::of_pragma(word)) {
                    Some(found) => effects = effects | found,
                    // Assignment to an atomic object is an `xchg`, so only its loads are plain moves.
                    None if !self.atomic_declarations(word).is_empty() => effects.loads = true,
                    None => bodies.extend(definitions(word)),
                }
            }
        }
        Some(effects)
    }

    /// The lines, in whichever file, that declare something of this name as `_Atomic` or as a pointer to it.
    pub fn atomic_declarations(&self, name: &[u8]) -> &[u64] {
        self.atomic_names.get_or_init(|| self.read_atomic_names()).get(name).map_or(&[], Vec::as_slice)
    }

    fn read_atomic_names(&self) -> Declarations {
        let (mut typedefs, mut names) = (Declarations::default(), Declarations::default());
        let mentions = |file: &SourceFile, word: &[u8]| memmem::find(&file.text, word).is_some();
        let record = |table: &mut Declarations, file: &SourceFile, at| {
            table.entry(file.tokens().text(at).into()).or_default().push(file.line_of(at));
        };
        for file in self.files.iter().filter(|file| mentions(file, b"_Atomic") || mentions(file, b"atomic_"))
        {
            for (at, is_typedef) in declarations(file.tokens(), is_atomic_type) {
                record(if is_typedef { &mut typedefs } else { &mut names }, file, at);
            }
        }
        typedefs.retain(|name, _| !is_atomic_type(name));
        for file in self.files.iter().filter(|file| typedefs.keys().any(|name| mentions(file, name))) {
            for (at, _) in declarations(file.tokens(), |name| typedefs.contains_key(name)) {
                record(&mut names, file, at);
            }
        }
        names
    }
}

/// The directories of the unit's files and their parents, since `<glib/gatomic.h>` is named from one above.
fn search_path<'a>(files: &[&'a Path]) -> Vec<&'a Path> {
    let mut seen = FxHashSet::default();
    let near = (1..=2).flat_map(|up| files.iter().filter_map(move |file| file.ancestors().nth(up)));
    let near = near.filter(|directory| seen.insert(*directory)).take(MOST_DIRECTORIES);
    near.chain(SYSTEM_DIRECTORIES.iter().map(Path::new)).collect()
}

/// Headers that come with the compiler. We know their atomic operations by name.
fn is_the_compilers(name: &Path) -> bool {
    const HEADERS: &[&str] = &["omp.h", "float.h", "cpuid.h", "unwind.h", "cxxabi.h"];
    let text = name.to_string_lossy();
    !text.contains('.') || text.starts_with("std") || text.ends_with("intrin.h") || HEADERS.contains(&&*text)
}

/// The tokens declared with a type that `is_type` accepts, and whether each is a typedef.
fn declarations(tokens: Tokens, is_type: impl Fn(&[u8]) -> bool) -> Vec<(usize, bool)> {
    let mut found = Vec::new();
    for start in (0..tokens.len()).filter(|&at| is_type(tokens.text(at))) {
        let earlier = (0..start).rev().take(LONGEST_DECLARATION).map(|at| tokens.text(at));
        let mut earlier = earlier.take_while(|text| !matches!(*text, b";" | b"{" | b"}"));
        let is_typedef = earlier.any(|text| text == b"typedef");
        let (mut at, mut in_initializer) = (start + 1, false);
        while at < tokens.len().min(start + LONGEST_DECLARATION) {
            let ends_name = matches!(tokens.after(at), b";" | b"," | b"=" | b"[" | b")" | b"__attribute__");
            match tokens.text(at) {
                b";" | b")" | b"}" => break,
                b"{" if !in_initializer => break,
                b"(" | b"[" | b"{" => at = tokens.partner(at).unwrap_or(at),
                b"=" => in_initializer = true,
                // Two words after a comma start another parameter, with a type of its own.
                b"," if tokens.is(at + 1, Kind::Identifier) && is_declarator(tokens, at + 2) => break,
                b"," => in_initializer = false,
                _ if ends_name && !in_initializer && tokens.is(at, Kind::Identifier) => {
                    found.push((at, is_typedef));
                }
                _ => {}
            }
            at += 1;
        }
    }
    found
}

fn is_declarator(tokens: Tokens, at: usize) -> bool {
    tokens.is(at, Kind::Identifier) || tokens.text(at) == b"*"
}
