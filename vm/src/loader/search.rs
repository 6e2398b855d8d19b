//! Finding a command as a shell does.
//!
//! Invariant: a file that cannot be executed does not hide a later one that can, and is the one
//! reported if there is none.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::Program;
use super::error::{Cause, LoadError};

const DEFAULT_PATH: &str = "/bin:/usr/bin";
const SHELL: &str = "/bin/sh";

pub(super) fn find(name: &OsStr, args: Vec<OsString>, path: Option<&OsStr>) -> Result<Program, LoadError> {
    if name.as_bytes().contains(&b'/') {
        return program_or_shell_script(Path::new(name), &args);
    }
    let mut first_refusal = None;
    // An empty entry leaves `name` relative, which means the working directory, as it should.
    for directory in std::env::split_paths(path.unwrap_or(DEFAULT_PATH.as_ref())) {
        let error = match program_or_shell_script(&directory.join(name), &args) {
            Ok(program) => return Ok(program),
            Err(error) => error,
        };
        if matches!(error.own_cause(), Some(Cause::Missing | Cause::Open(_) | Cause::Directory)) {
            continue;
        }
        if error.may_run_natively() || !matches!(error.errno(), libc::EACCES | libc::ENOENT) {
            return Err(error);
        }
        first_refusal.get_or_insert(error);
    }
    Err(first_refusal.unwrap_or_else(|| LoadError::new(Path::new(name), Cause::NotInPath)))
}

fn program_or_shell_script(path: &Path, args: &[OsString]) -> Result<Program, LoadError> {
    match Program::at(path, args.to_vec()) {
        Err(error) if matches!(error.own_cause(), Some(Cause::PlainText | Cause::BadShebang(_))) => {
            let args = [SHELL.into(), path.into()].into_iter().chain(args.iter().skip(1).cloned());
            Program::at(Path::new(SHELL), args.collect())
        }
        result => result,
    }
}
