//! What the test binaries share: building guest programs, running commands and reading findings.

pub mod compile;
pub mod findings;
pub mod run;

use std::path::{Path, PathBuf};

pub const UNSNARL: &str = env!("CARGO_BIN_EXE_unsnarl");

/// The default status of a run with findings.
pub const FOUND: i32 = 66;

pub fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// The files and folders in `folder`, sorted.
pub fn entries(folder: &Path) -> Vec<PathBuf> {
    let entries = folder.read_dir().unwrap_or_else(|error| panic!("{}: {error}", folder.display()));
    let mut paths: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths
}

/// Why a test did not pass.
#[derive(Debug)]
pub enum Problem {
    /// Optional software is not installed.
    Missing(String),
    Failed(String),
}

impl std::fmt::Display for Problem {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        let (Problem::Missing(reason) | Problem::Failed(reason)) = self;
        formatter.write_str(reason)
    }
}
