//! Options for runs whose command line is somebody else's, such as Cargo's.
//!
//! Invariant: every run sees the same variable, so no run may empty an output that it names, or leave the
//! gate's folder without a record.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use super::{OutputArgs, RunArgs};

pub const NAME: &str = "UNSNARL_OPTIONS";

/// Split as a shell would.
pub fn words() -> Result<Vec<OsString>, String> {
    let text = std::env::var_os(NAME).unwrap_or_default();
    let words =
        shlex::bytes::split(text.as_bytes()).ok_or_else(|| format!("{NAME} has an unclosed quote"))?;
    Ok(words.into_iter().map(OsString::from_vec).collect())
}

/// `shared` has the variable's outputs alone, and `run` those of the command line over them.
pub fn share_outputs(run: &mut RunArgs, mut shared: OutputArgs) -> Result<(), String> {
    if let Some((gate, own)) = shared.json.as_ref().zip(run.outputs.json.as_mut())
        && !is_same_path(gate, own)
    {
        run.refusal =
            Some(format!("--json {own:?} would replace the --json {gate:?} of {NAME}; drop one of them"));
        own.clone_from(gate);
    }
    for ((option, path), (_, named)) in run.outputs.paths().zip(shared.paths()) {
        if let Some((path, _)) = path.zip(named).filter(|(path, named)| is_same_path(path, named)) {
            *path = as_shared(path).ok_or_else(|| {
                format!("{NAME} has --{option} {path:?}, a file that each run would empty; name a folder")
            })?;
        }
    }
    Ok(())
}

fn is_same_path(a: &Path, b: &Path) -> bool {
    a == b || std::path::absolute(a).is_ok_and(|a| std::path::absolute(b).is_ok_and(|b| a == b))
}

/// `None` for a file that is there already.
fn as_shared(path: &Path) -> Option<PathBuf> {
    let is_descriptor =
        ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc"].iter().any(|root| path.starts_with(root));
    match path.metadata() {
        _ if is_descriptor => Some(path.to_owned()),
        Ok(found) => (!found.is_file()).then(|| path.to_owned()),
        Err(_) => Some(path.join("")),
    }
}
