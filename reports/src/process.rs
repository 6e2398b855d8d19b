//! Describes a process for reports.

use std::env;
use std::ffi::OsString;

use crate::Process;
use crate::escape::path_text;

/// A linker's command line runs to pages.
const LONGEST_COMMAND: usize = 200;

impl Process {
    pub(crate) fn started_as(command: &[OsString]) -> Self {
        Self {
            command: command.iter().map(|argument| path_text(argument.as_ref())).collect(),
            folder: env::current_dir().map(|folder| path_text(&folder)).unwrap_or_default(),
        }
    }

    pub(crate) fn short_command(&self) -> String {
        let mut command = self.command.join(" ");
        if command.len() > LONGEST_COMMAND {
            command.replace_range(command.floor_char_boundary(LONGEST_COMMAND).., "...");
        }
        command
    }
}
