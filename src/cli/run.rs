//! The options of a run.

use std::ffi::OsString;
use std::time::Duration;

use clap::{Args, ValueEnum, ValueHint};

use super::outputs::OutputArgs;
use super::selection::SelectionArgs;

/// An option that few need has `hide_short_help`, so that `--help` fits a screen.
#[derive(Args)]
pub struct RunArgs {
    #[command(flatten)]
    pub outputs: OutputArgs,

    #[command(flatten)]
    pub selection: SelectionArgs,

    /// End after, say, 30s, and show each thread's state
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    pub timeout: Option<Duration>,

    /// End a process at its first finding
    #[arg(long)]
    pub exit_on_first_error: bool,

    /// Run child programs with this name or path natively
    #[arg(long, value_name = "GLOB", hide_short_help = true)]
    pub skip_child: Vec<String>,

    /// Scheduling
    #[arg(long, value_enum, default_value_t = Sched::Fair, hide_default_value = true)]
    pub sched: Sched,

    /// What to do while the program runs
    #[arg(long, value_enum, default_value_t = Tool::Detector, hide_short_help = true)]
    pub tool: Tool,

    /// Write /tmp/perf-PID.map, so that perf can name translated code
    #[arg(long, hide_short_help = true)]
    pub perf_map: bool,

    /// At exit, print where unsnarl's own time went
    #[arg(long, hide_short_help = true)]
    pub stats: bool,

    /// The program and its arguments
    #[arg(trailing_var_arg = true, value_name = "PROGRAM", value_hint = ValueHint::CommandWithArguments)]
    #[arg(required_unless_present_any = ["completions", "man_page"])]
    pub command: Vec<OsString>,

    #[arg(skip)]
    pub valgrind: Option<reports::ValgrindManners>,

    /// Why the run may not start, when its outputs are to record that.
    #[arg(skip)]
    pub(super) refusal: Option<String>,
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

/// A number with no unit is in seconds, as for `timeout`.
fn duration(text: &str) -> Result<Duration, humantime::DurationError> {
    let unit = if text.trim().parse::<f64>().is_ok() { "s" } else { "" };
    // Nobody means months by `5M`.
    humantime::parse_duration(&format!("{}{unit}", text.trim().to_lowercase()))
}

impl RunArgs {
    pub fn schedule(&self) -> vm::Schedule {
        match self.sched {
            Sched::Fair => vm::Schedule::Fair,
            Sched::Parallel => vm::Schedule::Parallel,
        }
    }

    pub fn settings(&self) -> detector::Settings {
        detector::Settings {
            outermost: std::process::id(),
            error_exitcode: self.outputs.error_exitcode,
            skip_children: self.skip_child.clone(),
        }
    }

    /// The status for a file that an option names and that cannot be used.
    pub fn refusal_status(&self) -> i32 {
        if self.valgrind.is_some() { crate::valgrind::USAGE } else { crate::exit::USAGE }
    }

    /// The options, and whether the run may start with them.
    pub fn report_options(self) -> (reports::Options, Result<(), String>) {
        let Self { command, exit_on_first_error, valgrind, refusal, .. } = self;
        let outputs = self.outputs.options(command.len());
        let mut options = reports::Options { command, exit_on_first_error, valgrind, ..outputs };
        let loaded = self.selection.apply(&mut options);
        (options, refusal.map_or(loaded.map_err(|error| error.to_string()), Err))
    }
}
