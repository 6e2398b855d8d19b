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

    /// End the run after, say, 30s or 5m, and show what each thread was doing
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    pub timeout: Option<Duration>,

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

    /// The program and its arguments
    #[arg(trailing_var_arg = true, value_name = "PROGRAM", value_hint = ValueHint::CommandWithArguments)]
    #[arg(required_unless_present_any = ["completions", "man_page"])]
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

    pub fn report_options(self) -> reports::Options {
        let OutputArgs { json, log_file, show_runtime_frames, .. } = self.outputs;
        let (filter, command) = (self.selection.filter(), self.command);
        reports::Options { json, log_file, filter, command, show_runtime_frames, spool_folder: None }
    }
}
