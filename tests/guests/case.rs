//! A guest program's source, and the `// key: value` comments that say how to test it.

use std::path::PathBuf;

use crate::support::in_repository;

#[derive(Clone, Copy)]
pub enum Language {
    C,
    Cpp,
    Rust,
}

pub struct Case {
    pub path: PathBuf,
    pub language: Language,
    pub text: String,
}

impl Case {
    /// `None` if the file is not a program: a header, say.
    pub fn at(path: PathBuf) -> Option<Self> {
        let language = match path.extension()?.to_str()? {
            "c" => Language::C,
            "cpp" => Language::Cpp,
            "rs" => Language::Rust,
            _ => return None,
        };
        Some(Self { text: std::fs::read_to_string(&path).unwrap(), path, language })
    }

    /// Such as `verdicts::locks::two_lock_inversion`.
    pub fn name(&self) -> String {
        let relative = self.path.strip_prefix(in_repository("tests")).unwrap();
        relative.with_extension("").to_string_lossy().replace('/', "::")
    }

    pub fn header(&self, key: &str) -> Option<&str> {
        self.text.lines().find_map(|line| line.strip_prefix("// ")?.strip_prefix(key)?.strip_prefix(": "))
    }

    /// The words of a header; none if it is absent.
    pub fn words(&self, key: &str) -> impl Iterator<Item = &str> {
        self.header(key).unwrap_or_default().split_whitespace()
    }
}
