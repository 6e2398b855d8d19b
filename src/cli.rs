//! The command line.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Parser, ValueEnum};

/// Runs an unmodified x86-64 Linux program, and reports its data races, lock-order violations,
/// deadlocks and lock misuse.
#[derive(Parser)]
#[command(name = "unsnarl", version, args_override_self = true)]
pub struct Cli {
    /// Also write findings to FILE, as JSON Lines
    #[arg(long, value_name = "FILE")]
    pub json: Option<PathBuf>,

    /// Write the text report to FILE instead of standard error
    #[arg(long, value_name = "FILE")]
    pub log_file: Option<PathBuf>,

    /// The status when there are findings and the program exited 0; 0 keeps the program's own
    #[arg(long, value_name = "N", default_value_t = 66)]
    pub error_exitcode: u8,

    /// Keep only findings that involve this thread: a number, or a glob on its name or start function
    #[arg(long, value_name = "PATTERN")]
    pub thread: Vec<String>,

    /// Drop findings that involve only such threads
    #[arg(long, value_name = "PATTERN")]
    pub exclude_thread: Vec<String>,

    /// Keep only findings with an access made by this program or library
    #[arg(long, value_name = "GLOB")]
    pub module: Vec<String>,

    /// Drop findings whose accesses are all made by such modules
    #[arg(long, value_name = "GLOB")]
    pub exclude_module: Vec<String>,

    /// Run child programs with this name or path natively
    #[arg(long, value_name = "GLOB")]
    pub skip_child: Vec<String>,

    /// Print the C library's frames too
    #[arg(long)]
    pub show_runtime_frames: bool,

    /// How threads take turns
    #[arg(long, value_enum, default_value_t = Sched::Fair)]
    pub sched: Sched,

    /// What to do while the program runs
    #[arg(long, value_enum, default_value_t = Tool::Detector)]
    pub tool: Tool,

    /// Write /tmp/perf-PID.map, so that perf can name translated code
    #[arg(long, hide_short_help = true)]
    pub perf_map: bool,

    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    pub command: Vec<OsString>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Sched {
    /// One at a time, first in, first out
    Fair,
    /// All at once, on every core
    Parallel,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Tool {
    /// Find thread errors
    Detector,
    /// Run the engine alone, to measure it
    None,
}

impl Cli {
    pub fn schedule(&self) -> vm::Schedule {
        match self.sched {
            Sched::Fair => vm::Schedule::Fair,
            Sched::Parallel => vm::Schedule::Parallel,
        }
    }

    pub fn settings(&self) -> detector::Settings {
        detector::Settings {
            outermost: std::process::id(),
            error_exitcode: self.error_exitcode,
            skip_children: self.skip_child.clone(),
        }
    }

    pub fn report_options(self) -> reports::Options {
        let filter = reports::Filter {
            threads: self.thread,
            exclude_threads: self.exclude_thread,
            modules: self.module,
            exclude_modules: self.exclude_module,
        };
        let Self { json, log_file, command, show_runtime_frames, .. } = self;
        reports::Options { json, log_file, filter, command, show_runtime_frames, spool_folder: None }
    }
}
