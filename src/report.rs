//! `unsnarl report`: merges saved findings, renders them, and is the gate of a CI job.
//!
//! Invariant: it exits 0 only if something was checked, every run is whole, and no new finding remains.

use std::path::PathBuf;

use clap::{Args, ValueHint};
use reports::{Outcome, Report};

use crate::cli::{OutputArgs, SelectionArgs};
use crate::exit::{USAGE, fail};

/// The status when an absence of findings proves nothing (`EX_DATAERR`).
const NOT_CHECKED: i32 = 65;

#[derive(Args)]
#[command(args_override_self = true, help_template = crate::cli::HELP_TEMPLATE)]
#[command(override_usage = "unsnarl report FILE-OR-FOLDER... [OPTIONS]")]
pub struct ReportArgs {
    /// Files that --json wrote, or folders of them
    #[arg(required = true, value_name = "FILE-OR-FOLDER", value_hint = ValueHint::AnyPath)]
    saved: Vec<PathBuf>,

    #[command(flatten)]
    outputs: OutputArgs,

    #[command(flatten)]
    selection: SelectionArgs,

    /// List the findings' threads in place of the text
    #[arg(long)]
    list_threads: bool,

    /// Pass though a run was killed or could not start
    #[arg(long)]
    allow_incomplete: bool,
}

pub fn run(args: ReportArgs) -> ! {
    let error_exitcode = args.outputs.error_exitcode;
    let mut options = args.outputs.options(0);
    options.inputs.clone_from(&args.saved);
    let report = (args.selection.apply(&mut options))
        .and_then(|()| Report::merge(&args.saved, &options.filter, &options.rules))
        .unwrap_or_else(|error| fail(error, USAGE));
    let lost = report.write(&options, args.list_threads).unwrap_or_else(|error| fail(error, USAGE));
    if !lost.is_empty() {
        fail(lost.join("; "), Outcome::WRITE_FAILED.into());
    }
    let summary = &report.summary;
    std::process::exit(match summary.findings {
        1.. if error_exitcode != 0 => error_exitcode.into(),
        _ if !summary.internal_errors.is_empty() => NOT_CHECKED,
        _ if summary.checked_nothing() || summary.is_incomplete() && !args.allow_incomplete => NOT_CHECKED,
        _ => 0,
    })
}
