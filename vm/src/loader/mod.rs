//! What `execve` does, done inside this process: find a program, map it and build its first stack.
//!
//! Invariant: a [`Program`] holds no descriptor and no mapping, so making one only asks whether
//! `execve` would succeed. Only [`Program::load`] changes the process.
//! Gives up: `/proc/self/exe` still names the engine, because changing it needs a capability.

mod binfmt;
mod elf;
mod error;
mod file;
mod identity;
mod map;
mod script;
mod search;
mod stack;
#[cfg(test)]
mod tests;

use std::ffi::{CStr, OsStr, OsString};
use std::ops::Range;
use std::path::{Path, PathBuf};

use crate::addr::GuestAddr;
use elf::Elf;
use error::Cause;
pub use error::LoadError;
use file::Executable;
use script::Shebang;
use stack::InitialStack;
pub use stack::{AuxEntry, host_auxv};

/// How many scripts the kernel follows on its way to a binary.
const MAX_SCRIPTS: usize = 5;

/// A program that `execve` would accept and that we can run.
#[derive(Clone, Debug)]
pub struct Program {
    /// The path given to `execve`, which `AT_EXECFN` and the process's name come from.
    name: PathBuf,
    /// The ELF file at the end of the chain of shebang lines.
    binary: PathBuf,
    args: Vec<OsString>,
    privileged: bool,
}

/// A program in memory, ready for its first instruction.
#[derive(Clone, Debug)]
pub struct Image {
    /// The first instruction: the dynamic loader's, if the program has one.
    pub entry: GuestAddr,
    pub stack_pointer: GuestAddr,
    /// A page boundary with free addresses above it. Nothing reserves them.
    pub brk_start: GuestAddr,
    /// What `/proc/self/exe` would name.
    pub executable: PathBuf,
    /// What `/proc/self/auxv` would hold.
    pub auxv: Vec<u8>,
    /// The program's mappings, then its dynamic loader's. No two overlap.
    pub mappings: Vec<Mapping>,
    pub executable_stack: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mapping {
    /// Whole pages.
    pub range: Range<GuestAddr>,
    /// `PROT_*` bits.
    pub prot: i32,
    /// The file's real path and the offset in it of `range.start`; `None` for zero-filled pages.
    pub file: Option<(PathBuf, u64)>,
}

impl Program {
    /// Finds `name` as a shell does. `args` is the whole of `argv`.
    pub fn find(name: &OsStr, args: Vec<OsString>) -> Result<Self, LoadError> {
        search::find(name, args, std::env::var_os("PATH").as_deref())
    }

    /// Applies `execve`'s rules to `path`. `args` is the whole of `argv`.
    pub fn at(path: &Path, mut args: Vec<OsString>) -> Result<Self, LoadError> {
        if args.is_empty() {
            args.push(OsString::new());
        }
        let mut binary = path.to_owned();
        for scripts in 0.. {
            let fail = |cause| LoadError::new(path, cause).through((scripts > 0).then_some(&binary));
            let file = Executable::open(&binary).map_err(fail)?;
            if scripts > MAX_SCRIPTS {
                break;
            }
            let Some(Shebang { interpreter, argument }) = Shebang::parse(file.head()).map_err(fail)? else {
                let elf = Elf::read(&file).map_err(fail)?;
                open_dynamic_loader(path, &elf)?;
                return Ok(Self { name: path.to_owned(), binary, args, privileged: file.is_privileged() });
            };
            let script = std::mem::replace(&mut binary, interpreter.clone().into());
            args.splice(..1, [interpreter].into_iter().chain(argument).chain([script.into()]));
        }
        Err(LoadError::new(path, Cause::TooManyScripts))
    }

    /// Sets the path that the program believes it was started by, for one such as `/proc/self/exe`
    /// that had to be resolved before it could be opened.
    pub fn started_as(self, name: &Path) -> Self {
        Self { name: name.to_owned(), ..self }
    }

    /// The ELF file that will run: for a script, its interpreter.
    pub fn binary(&self) -> &Path {
        &self.binary
    }

    /// `argv` as the program will see it, after any shebang lines.
    pub fn args(&self) -> &[OsString] {
        &self.args
    }

    /// Whether `execve` would change this process's user, group or capabilities. Loading cannot.
    pub fn is_privileged(&self) -> bool {
        self.privileged
    }

    /// Maps the program, builds its stack, and shows its name, arguments and environment in `/proc`.
    /// An error may leave mappings behind.
    ///
    /// # Safety
    ///
    /// `stack_top` must lie in the stack that the kernel gave the process, with nothing in use below
    /// it, and no other thread may be running.
    pub unsafe fn load(
        self,
        environment: &[&CStr],
        host_auxv: &[AuxEntry],
        stack_top: GuestAddr,
    ) -> Result<Image, LoadError> {
        let fail = |cause| {
            LoadError::new(&self.name, cause).through((self.binary != self.name).then_some(&self.binary))
        };
        // The files may have changed since `at` read them.
        let file = Executable::open(&self.binary).map_err(fail)?;
        let elf = Elf::read(&file).map_err(fail)?;
        let dynamic_loader = open_dynamic_loader(&self.name, &elf)?;

        let mut mappings = Vec::new();
        let bias = map::map(&file, &elf, &mut mappings).map_err(fail)?;
        let (base, entry) = match &dynamic_loader {
            Some((file, elf)) => {
                let base = map::map(file, elf, &mut mappings).map_err(fail)?;
                (base, base.wrapping_add(elf.entry))
            }
            None => (0, bias.wrapping_add(elf.entry)),
        };

        let described = [
            (libc::AT_PHDR, bias.wrapping_add(elf.headers_address)),
            (libc::AT_PHENT, elf::PROGRAM_HEADER_SIZE as u64),
            (libc::AT_PHNUM, elf.header_count.into()),
            (libc::AT_BASE, base),
            (libc::AT_FLAGS, 0),
            (libc::AT_ENTRY, bias.wrapping_add(elf.entry)),
        ];
        let stack = InitialStack::new(stack_top, &self.name, &self.args, environment, host_auxv, &described);
        // SAFETY: the caller gives up the stack below `stack_top`.
        unsafe { stack.install(elf.executable_stack) }.map_err(|error| fail(Cause::Map(error)))?;
        identity::set_name(&self.name);
        // SAFETY: the caller promises that no other thread is running.
        unsafe { identity::publish(&stack) };

        Ok(Image {
            entry: GuestAddr(entry),
            stack_pointer: stack.pointer,
            brk_start: map::place_break(&elf),
            executable: file.real_path(),
            auxv: stack.auxv,
            mappings,
            executable_stack: elf.executable_stack,
        })
    }
}

/// Opens the file that `PT_INTERP` names, if there is one. Errors are about the program called `name`.
fn open_dynamic_loader(name: &Path, program: &Elf) -> Result<Option<(Executable, Elf)>, LoadError> {
    let Some(path) = &program.interpreter else { return Ok(None) };
    let fail = |cause| LoadError::new(name, cause).through(Some(path));
    let file = Executable::open(path).map_err(fail)?;
    let elf = Elf::read(&file).map_err(|cause| {
        let errno = if file.size() < elf::HEADER_SIZE as u64 { libc::EIO } else { libc::ELIBBAD };
        fail(Cause::BadDynamicLoader { cause: Box::new(cause), errno })
    })?;
    Ok(Some((file, elf)))
}
