//! Formats registered with `binfmt_misc`.
//!
//! Invariant: consulted only for files that are neither ELF nor a script.
//! Gives up: handlers are invisible where the `binfmt_misc` file system is not mounted.

use std::fs;
use std::path::Path;

pub(super) fn has_handler(path: &Path, head: &[u8]) -> bool {
    let Ok(entries) = fs::read_dir("/proc/sys/fs/binfmt_misc") else { return false };
    entries
        .filter_map(|entry| fs::read_to_string(entry.ok()?.path()).ok())
        .any(|rule| rule.starts_with("enabled") && matches(&rule, path, head) == Some(true))
}

fn matches(rule: &str, path: &Path, head: &[u8]) -> Option<bool> {
    let field = |name| rule.lines().find_map(|line| line.strip_prefix(name));
    if let Some(extension) = field("extension .") {
        return Some(path.extension()? == extension);
    }
    let magic = from_hex(field("magic ")?)?;
    let mask = field("mask ").map_or(Some(vec![0xff; magic.len()]), from_hex)?;
    let found = head.get(field("offset ")?.parse().ok()?..)?.get(..magic.len())?;
    Some(found.iter().zip(magic).zip(mask).all(|((found, magic), mask)| (found ^ magic) & mask == 0))
}

fn from_hex(text: &str) -> Option<Vec<u8>> {
    (0..text.len()).step_by(2).map(|at| u8::from_str_radix(text.get(at..at + 2)?, 16).ok()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rules_match_by_magic_or_extension() {
        let by_magic = "enabled\ninterpreter /bin/wine\nflags: \noffset 1\nmagic 4d5a\nmask ffdf\n";
        assert_eq!(matches(by_magic, Path::new("a"), b"-Mz"), Some(true));
        assert_eq!(matches(by_magic, Path::new("a"), b"-mZ"), Some(false));
        assert_eq!(matches(by_magic, Path::new("a"), b"-M"), None);
        assert_eq!(matches("enabled\nextension .jar\n", Path::new("a.jar"), b""), Some(true));
    }
}
