//! The programs and libraries in the process: where they are, which is the C library, and their hooks.
//!
//! Invariant: an unloaded module is remembered until another takes its place, so old stacks keep their names.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;

use reports::{Limit, Reporter, text_from_bytes};
use rustc_hash::FxHashMap;
use vm::GuestAddr;

use crate::functions::{Function, RUST_THREAD_END, Scope};
use crate::private_slots::PrivateSlots;
use crate::runtimes::{self, Manner};

/// Parts of the C library that some versions keep in files of their own.
const LIBRARY_PARTS: [&str; 5] = ["libpthread.", "libdl.", "librt.", "libresolv.", "libnss_"];
/// Names that only a C library defines, by which its code is found in a static program.
const LIBRARY_PREFIXES: [&str; 6] = ["__libc_", "_IO_", "_dl_", "_nl_", "__pthread_", "__stdio_"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Program,
    CLibrary,
    /// The dynamic loader, which writes the program's tables under locks of its own.
    Loader,
}

pub(crate) struct Module {
    pub path: String,
    /// Absent for code with no file that we can read.
    pub symbols: Option<symbols::Module>,
    pub bias: u64,
    end: GuestAddr,
    code: Range<GuestAddr>,
    loaded: bool,
    role: Role,
    /// In a static program, the C library's code.
    pub linked_library: Range<GuestAddr>,
    pub private_slots: PrivateSlots,
    /// The last answer of [`Module::manner_at`], and the addresses that it holds for.
    latest_function: (Range<u64>, Manner),
}

impl Module {
    pub fn role_at(&self, pc: GuestAddr) -> Role {
        if self.linked_library.contains(&pc) { Role::CLibrary } else { self.role }
    }

    /// The address as the module's file gives it.
    pub fn offset(&self, address: GuestAddr) -> u64 {
        address.0.wrapping_sub(self.bias)
    }

    pub fn manner_at(&mut self, offset: u64) -> Manner {
        if !self.latest_function.0.contains(&offset) {
            let found = self.symbols.as_ref().and_then(|symbols| symbols.function_symbol(offset));
            let Some((extent, symbol)) = found else { return Manner::Unknown };
            self.latest_function = (extent, Manner::of(symbol));
        }
        self.latest_function.1
    }
}

#[derive(Default)]
pub(crate) struct Modules {
    by_start: BTreeMap<GuestAddr, Module>,
    functions: FxHashMap<GuestAddr, Function>,
    pub frames: FxHashMap<GuestAddr, Vec<reports::Frame>>,
    /// How often variables have been searched for findings at these places.
    pub searches: FxHashMap<Vec<u64>, u32>,
}

impl Modules {
    /// `code` maps the file from `offset` on.
    pub fn add(&mut self, path: &Path, offset: u64, code: Range<GuestAddr>, reporter: &Reporter) {
        let name = text_from_bytes(path.as_os_str().as_encoded_bytes());
        if let Some(known) = self.loaded_at(code.start).filter(|known| known.path == name) {
            known.code = known.code.start.min(code.start)..known.code.end.max(code.end);
            return;
        }
        let symbols = symbols::Module::open(path).ok();
        let bias = symbols.as_ref().and_then(|symbols| symbols.bias(code.start.0, offset));
        let (symbols, bias, extent) = match symbols.zip(bias) {
            Some((symbols, bias)) => {
                let extent = symbols.extent();
                (Some(symbols), bias, GuestAddr(bias) + extent.start..GuestAddr(bias) + extent.end)
            }
            None if name == "[vdso]" => (None, code.start.0, code.clone()),
            None => return,
        };
        let role = if symbols.is_none() { Role::CLibrary } else { Role::Program };
        let (linked_library, private_slots) = Default::default();
        let mut module = Module {
            path: name,
            symbols,
            bias,
            end: extent.end,
            code,
            loaded: true,
            role,
            linked_library,
            private_slots,
            latest_function: Default::default(),
        };
        self.recognise(&mut module, reporter);
        let before = self.by_start.len();
        self.by_start.retain(|&start, old| old.end <= extent.start || extent.end <= start);
        if self.by_start.len() != before {
            self.frames.clear();
        }
        self.by_start.insert(extent.start, module);
    }

    /// Works out a module's role from what it defines, and places its hooks.
    fn recognise(&mut self, module: &mut Module, reporter: &Reporter) {
        let Some(symbols) = &module.symbols else { return };
        let is_static = symbols.is_static() && symbols.soname().is_none();
        let (mut hooked, mut start, mut end, mut is_loader, mut has_main) =
            (Vec::new(), None, 0, false, false);
        for function in symbols.functions() {
            let address = GuestAddr(module.bias) + function.address;
            if let Some((row, scope)) = Function::named(function.name) {
                hooked.push((
                    address,
                    if function.indirect { row.resolver() } else { row },
                    scope,
                    function.local,
                ));
            }
            match function.name {
                name if name.ends_with(RUST_THREAD_END) => hooked.extend(
                    Function::named(RUST_THREAD_END).map(|(row, scope)| (address, row, scope, false)),
                ),
                "__libc_start_main" | "__libc_start_call_main" | "__init_libc" => {
                    start = Some(start.map_or(address, |start| address.min(start)));
                }
                "__tls_get_addr" => is_loader = true,
                "main" => has_main = true,
                _ => {}
            }
            if is_static && LIBRARY_PREFIXES.iter().any(|prefix| function.name.starts_with(prefix)) {
                end = end.max((address + function.size).0);
            }
        }
        let is_part =
            symbols.soname().is_some_and(|name| LIBRARY_PARTS.iter().any(|part| name.starts_with(part)));
        match start {
            // The linker lays out an archive's members together, and the C library's come last.
            Some(start) if has_main => {
                let last_hook = hooked.iter().map(|&(address, ..)| address).max().unwrap_or(start);
                module.linked_library = start..GuestAddr(end).max(last_hook + 1);
            }
            Some(_) => module.role = Role::CLibrary,
            None if is_part => module.role = Role::CLibrary,
            None if is_loader && symbols.soname().is_some_and(|name| name.starts_with("ld")) => {
                module.role = Role::Loader
            }
            None if is_static && !symbols.has_symbols() => reporter.limit(Limit::Other {
                text: format!(
                    "{} is static and stripped, so only its atomics and futexes show its locks",
                    module.path
                ),
            }),
            None => {}
        }
        crate::annotations::drop_folded(symbols, &mut hooked, |&(address, _, scope, _)| {
            (scope == Scope::Annotation).then(|| module.offset(address))
        });
        for (address, function, scope, local) in hooked {
            let wanted = match module.role_at(address) {
                Role::CLibrary => true,
                Role::Program => scope == Scope::Annotation || scope == Scope::Anywhere && !local,
                Role::Loader => false,
            };
            if wanted {
                self.place(address, function);
            }
        }
    }

    pub fn place(&mut self, address: GuestAddr, function: Function) {
        // Of several names for one function, the shortest is the one that programs use.
        let length = |function: Function| function.name().map_or(0, str::len);
        let placed = self.functions.entry(address).or_insert(function);
        if length(function) < length(*placed) {
            *placed = function;
        }
    }

    pub fn function_at(&self, pc: GuestAddr) -> Option<Function> {
        self.functions.get(&pc).copied()
    }

    pub fn hooked_name(&self, pc: GuestAddr) -> Option<&'static str> {
        self.function_at(pc).and_then(Function::name)
    }

    /// Unloads the modules whose code goes with `range`.
    pub fn remove(&mut self, range: &Range<GuestAddr>) {
        let touched =
            self.by_start.range_mut(..range.end).rev().take_while(|(_, module)| module.end > range.start);
        for (_, module) in touched.filter(|(_, module)| module.loaded && range.contains(&module.code.start)) {
            module.loaded = false;
            self.functions.retain(|address, _| !module.code.contains(address));
        }
    }

    /// The module that is at `address`, or was last.
    pub fn at(&self, address: GuestAddr) -> Option<&Module> {
        self.by_start
            .range(..=address)
            .next_back()
            .map(|(_, module)| module)
            .filter(|module| address < module.end)
    }

    pub fn loaded_at(&mut self, address: GuestAddr) -> Option<&mut Module> {
        let (_, module) = self.by_start.range_mut(..=address).next_back()?;
        (module.loaded && address < module.end).then_some(module)
    }

    pub fn is_runtime(&self, pc: GuestAddr) -> bool {
        self.at(pc).is_some_and(|module| module.role_at(pc) != Role::Program)
    }

    pub fn has_unwind_information(&self, pc: GuestAddr) -> bool {
        let module = self.at(pc).filter(|module| module.loaded);
        module.and_then(|module| module.symbols.as_ref()?.function_extent(module.offset(pc))).is_some()
    }

    pub fn variable(&self, address: GuestAddr) -> Option<(&Module, Option<symbols::Variable>)> {
        let module = self.at(address).filter(|module| module.loaded)?;
        Some((module, module.symbols.as_ref().and_then(|symbols| symbols.variable(module.offset(address)))))
    }

    /// The mangled name of the variable that holds `address`.
    pub fn variable_symbol(&self, address: GuestAddr) -> Option<&str> {
        let module = self.at(address)?;
        module.symbols.as_ref()?.variable_symbol(module.offset(address))
    }

    /// Whether `address` is in a variable of the C library or the loader.
    pub fn is_library_data(&self, address: GuestAddr) -> bool {
        let Some(module) = self.at(address).filter(|module| module.loaded) else { return false };
        let linked = module.offset(module.linked_library.start)..module.offset(module.linked_library.end);
        let is_linked = |symbols: &symbols::Module| {
            let at = module.offset(address);
            symbols.is_static_of(linked.clone(), at) || symbols.is_static_behind_reserved(at)
        };
        module.role != Role::Program
            || self.has_library_name(module, address)
            || !linked.is_empty() && module.symbols.as_ref().is_some_and(is_linked)
    }

    fn has_library_name(&self, module: &Module, address: GuestAddr) -> bool {
        /// The linker moves these into a program that names them.
        const EXPORTED: [&str; 6] =
            ["tzname", "timezone", "daylight", "libc_single_threaded", "signgam", "environ"];
        self.variable(address).and_then(|(_, variable)| variable).is_some_and(|variable| {
            let reserved = variable.name.starts_with('_') && !variable.name.contains("::");
            EXPORTED.contains(&variable.name.trim_start_matches('_'))
                || reserved && !module.linked_library.is_empty()
        })
    }

    /// Whether `address` is in what the first `throw` or `backtrace` sets up, which is to order nothing.
    pub fn is_unwinder_state(&self, address: GuestAddr) -> bool {
        self.at(address).is_some_and(|module| runtimes::is_unwinder_file(&module.path))
    }

    /// As [`Modules::is_library_data`] for a lock, but without reading a dynamic program's debug information.
    pub fn is_library_lock(&self, address: GuestAddr) -> bool {
        self.at(address).is_some_and(|module| {
            module.loaded && module.role != Role::Program
                || !module.linked_library.is_empty() && self.has_library_name(module, address)
        })
    }
}
