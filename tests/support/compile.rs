//! Building guest programs, with a cache that tests in several processes can share.
//!
//! Invariant: a cached program is named by everything that went into it, and appears whole or not at all.
//! Gives up: a change to a system header or library is not noticed.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;

use super::run::{Output, Scratch, Status};
use super::{Problem, entries};

/// Builds `source` where it lies, so that its debug information leads back to it.
pub fn compile(compiler: &str, source: &Path, flags: &[&str]) -> Result<PathBuf, Problem> {
    let scratch = Scratch::new();
    let version = scratch.try_run(Command::new(compiler).arg("--version"));
    let version = version.map_err(|_| Problem::Missing(format!("{compiler} is not installed")))?.stdout;
    let text = fs::read_to_string(source).unwrap();

    let mut key = DefaultHasher::new();
    // A source that is newer than its program counts as changed, and is not read for verdicts.
    let modified = |path: &Path| path.metadata().and_then(|file| file.modified()).unwrap();
    (compiler, version, flags, source, &text, modified(source)).hash(&mut key);
    for header in entries(source.parent().unwrap()).iter().filter(|path| is(path, "h")) {
        (fs::read(header).unwrap(), modified(header)).hash(&mut key);
    }
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("guests/{:016x}", key.finish()));
    let program = folder.join(source.file_stem().unwrap());
    if program.exists() {
        return Ok(program);
    }

    let partial = scratch.path("program");
    let build =
        |source: &Path| scratch.run(Command::new(compiler).arg(source).args(flags).arg("-o").arg(&partial));
    let built = build(source);
    if built.status == Status::Exit(0) {
        fs::create_dir_all(&folder).unwrap();
        fs::rename(&partial, &program).unwrap();
        return Ok(program);
    }

    // If an empty program with the same headers and flags fails too, the machine is at fault.
    let probe = scratch.path("probe").with_extension(source.extension().unwrap());
    fs::write(&probe, empty_program(source, &text)).unwrap();
    Err(match build(&probe) {
        Output { status: Status::Exit(1..), stderr, .. } => {
            Problem::Missing(format!("{compiler} lacks something: {}", first_error(&stderr)))
        }
        _ => Problem::Failed(format!("does not build ({:?}):\n{}", built.status, built.stderr)),
    })
}

fn is(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|actual| actual == extension)
}

fn empty_program(source: &Path, text: &str) -> String {
    let includes = text.lines().filter(|line| line.starts_with("#include <"));
    let main = if is(source, "rs") { "fn main() {}" } else { "int main(void) { return 0; }" };
    includes.chain([main]).collect::<Vec<_>>().join("\n")
}

fn first_error(stderr: &str) -> &str {
    let message =
        stderr.lines().find_map(|line| Some(line.split_once("error: ").or(line.split_once("ld: "))?.1));
    message.unwrap_or(stderr.trim())
}
