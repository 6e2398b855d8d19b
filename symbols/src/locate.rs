//! Finds the files that hold a module's debug information, where GDB would look for them.
//!
//! Invariant: a file is used only if its build id or checksum matches. Stale DWARF is worse than none.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::elf::{Elf, until_nul};

const DEBUG_ROOT: &str = "/usr/lib/debug";

/// The module itself, or its separate debug file.
pub fn debug_file(module: &Elf) -> Option<Elf> {
    if module.has_dwarf() {
        return Some(module.clone());
    }
    module.build_id().and_then(by_build_id).or_else(|| by_debug_link(module))
}

/// The file into which `dwz` moved what several debug files share.
pub fn supplementary_file(debug: &Elf) -> Option<Elf> {
    let open = |name| Elf::open(&directory(debug).join(as_path(name))).ok();
    if let Some(link) = debug.section(".gnu_debugaltlink") {
        let name = until_nul(&link)?;
        let id = &link[name.len() + 1..];
        return open(name).filter(|file| file.build_id() == Some(id)).or_else(|| by_build_id(id));
    }
    let link = debug.section(".debug_sup")?;
    let (name, checksum) = parse_debug_sup(&link)?;
    let file = open(name)?;
    (parse_debug_sup(&file.section(".debug_sup")?)?.1 == checksum).then_some(file)
}

/// The `.dwp` that packs the module's split units. Each unit has an id, which is checked when it is read.
pub fn package(module: &Elf) -> Option<Elf> {
    let mut path = resolved(module).into_os_string();
    path.push(".dwp");
    Elf::open(path.as_ref()).ok()
}

/// Where a `.dwo` may be: where it was built, or beside a module that has moved since.
pub fn split_files(module: &Elf, build_directory: &[u8], name: &[u8]) -> impl Iterator<Item = Elf> + use<> {
    let name = as_path(name);
    let beside = directory(module).join(name.file_name().unwrap_or_default());
    [as_path(build_directory).join(name), beside].into_iter().filter_map(|path| Elf::open(&path).ok())
}

pub fn as_path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

pub fn hexadecimal(id: &[u8]) -> String {
    id.iter().map(|byte| format!("{byte:02x}")).collect()
}

pub fn with_build_id(path: &Path, id: &[u8]) -> Option<Elf> {
    Elf::open(path).ok().filter(|file| file.build_id() == Some(id))
}

fn by_build_id(id: &[u8]) -> Option<Elf> {
    let digits = hexadecimal(id);
    let (first, rest) = digits.split_at_checked(2)?;
    with_build_id(format!("{DEBUG_ROOT}/.build-id/{first}/{rest}.debug").as_ref(), id)
}

fn by_debug_link(module: &Elf) -> Option<Elf> {
    let link = module.section(".gnu_debuglink")?;
    let (name, checksum) = (as_path(until_nul(&link)?), u32::from_le_bytes(*link.last_chunk()?));
    let beside = directory(module);
    let installed = Path::new(DEBUG_ROOT).join(beside.strip_prefix("/").ok()?);
    [beside.join(name), beside.join(".debug").join(name), installed.join(name)]
        .iter()
        .filter_map(|path| Elf::open(path).ok())
        .filter(Elf::has_dwarf)
        .find(|file| match module.build_id().zip(file.build_id()) {
            Some((ours, theirs)) => ours == theirs,
            // The checksum reads the whole file, so it comes second.
            None => crc32fast::hash(&file.bytes) == checksum,
        })
}

/// A version and a flag come before the name and the checksum.
fn parse_debug_sup(section: &[u8]) -> Option<(&[u8], &[u8])> {
    let rest = section.get(3..)?;
    let name = until_nul(rest)?;
    Some((name, &rest[name.len()..]))
}

fn resolved(file: &Elf) -> PathBuf {
    file.path.canonicalize().unwrap_or_else(|_| file.path.clone())
}

fn directory(file: &Elf) -> PathBuf {
    let mut path = resolved(file);
    path.pop();
    path
}
