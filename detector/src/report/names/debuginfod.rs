//! Debug files from the user's debuginfod servers, through the client that elfutils installs.
//!
//! Invariant: nothing is asked for unless `DEBUGINFOD_URLS` was set when the program started, and then only for a
//! module that a finding's stack runs through. The client keeps the cache, the proxies and the certificates.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::Command;
use std::{env, io};

use reports::Limit;
use vm::StackFrame;

use crate::event::Event;
use crate::lock;

const CLIENT: &str = "debuginfod-find";
/// The program stands still meanwhile, so the client's own 90 s for a server that says nothing is too long.
const TIMEOUT_SECONDS: &str = "10";

/// The environment for the client, if there are servers. The program may write over its own.
pub(crate) struct Debuginfod(Option<Vec<(OsString, OsString)>>);

impl Debuginfod {
    pub fn from_environment() -> Self {
        let has_servers =
            env::var_os("DEBUGINFOD_URLS").is_some_and(|urls| !urls.as_bytes().trim_ascii().is_empty());
        // These are meant for the program, and could load anything into the client.
        let is_kept = |(name, _): &(OsString, _)| name != "LD_PRELOAD" && name != "LD_AUDIT";
        Self(has_servers.then(|| env::vars_os().filter(is_kept).collect()))
    }
}

fn client(environment: &[(OsString, OsString)]) -> io::Result<Command> {
    let path =
        environment.iter().find(|(name, _)| name == "PATH").map_or(OsStr::new("/usr/bin"), |(_, path)| path);
    let mut places = env::split_paths(path).map(|folder| folder.join(CLIENT));
    let program = places.find(|place| place.is_absolute() && place.is_file());
    let mut command = Command::new(program.ok_or_else(|| io::Error::other("it is not installed"))?);
    command.env_clear().env("DEBUGINFOD_TIMEOUT", TIMEOUT_SECONDS).envs(environment.iter().cloned());
    Ok(command)
}

impl Event<'_, '_> {
    /// Fetches what is missing to name the program's own frames among these.
    pub(super) fn fetch_debug_files(&self, frames: impl Iterator<Item = StackFrame>) {
        let Some(environment) = &self.detector.debuginfod.0 else { return };
        let fetch = |build_id: &str| {
            let output = client(environment)
                .and_then(|mut client| self.guest.run_unseen(client.args(["debuginfo", build_id])));
            let output = output.inspect_err(|error| {
                let text = format!("DEBUGINFOD_URLS is set, but `{CLIENT}` could not be run: {error}");
                self.detector.reporter.limit(Limit::Other { text });
            });
            let path = output.ok().filter(|output| output.status.success())?.stdout;
            Some(PathBuf::from(OsStr::from_bytes(path.trim_ascii_end())))
        };
        let mut modules = lock(&self.detector.modules);
        for frame in frames {
            let is_own = modules.name(frame.pc).iter().any(|frame| !frame.is_library());
            let symbols = modules.at(frame.pc).and_then(|module| module.symbols.as_ref());
            if is_own && symbols.is_some_and(|symbols| symbols.fetch_names(fetch)) {
                modules.frames.clear();
            }
        }
    }
}
