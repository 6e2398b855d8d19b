//! Builds the programs that the tests read.

// Each test file uses its own part of this.
#![allow(dead_code)]

pub mod moves;

use std::path::{Path, PathBuf};
use std::process::Command;

use unsnarl_symbols::{Function, Module};

/// A temporary directory with a copy of `tests/programs`.
pub struct Workshop(tempfile::TempDir);

impl Workshop {
    pub fn new() -> Self {
        let directory = tempfile::tempdir().unwrap();
        for program in Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/programs").read_dir().unwrap() {
            let program = program.unwrap();
            std::fs::copy(program.path(), directory.path().join(program.file_name())).unwrap();
        }
        Self(directory)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().canonicalize().unwrap().join(name)
    }

    /// Runs a command whose words are separated by spaces.
    pub fn run(&self, command: &str) {
        let mut words = command.split_whitespace();
        let output =
            Command::new(words.next().unwrap()).args(words).current_dir(self.path("")).output().unwrap();
        assert!(output.status.success(), "{command}: {}", String::from_utf8_lossy(&output.stderr));
    }

    pub fn build(&self, command: &str) -> Module {
        self.run(&format!("{command} -o out"));
        self.open("out")
    }

    pub fn open(&self, name: &str) -> Module {
        Module::open(self.path(name)).unwrap()
    }
}

/// Whether the tool that `command` starts with is installed. Only optional tools may be missing.
pub fn available(command: &str) -> bool {
    let tool = command.split_whitespace().next().unwrap();
    let is_optional = ["clang", "llvm", "dwz"].iter().any(|prefix| tool.starts_with(prefix));
    !is_optional || Command::new(tool).arg("--version").output().is_ok()
}

pub fn function<'a>(module: &'a Module, name: &str) -> Function<'a> {
    module.functions().find(|function| function.name == name).unwrap_or_else(|| panic!("no {name}"))
}
