//! The command line.
//!
//! Invariant: only the first argument can name a subcommand, so `unsnarl -- report` runs a program.

mod habits;
mod outputs;
mod run;
mod selection;

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use clap::{CommandFactory, Parser};

pub use run::{RunArgs, Tool};

use crate::exit::{USAGE, fail};
use habits::Habits;

/// Options for runs whose command line is somebody else's, such as Cargo's.
const OPTIONS_VARIABLE: &str = "UNSNARL_OPTIONS";

/// Finds data races, deadlocks and lock misuse in an unmodified program
#[derive(Parser)]
#[command(name = "unsnarl", version, args_override_self = true, disable_help_flag = true)]
#[command(disable_version_flag = true, help_template = "{about}\n{usage-heading} {usage}\n\n{options}")]
#[command(override_usage = "unsnarl [OPTIONS] [--] PROGRAM [ARGS]...")]
struct Cli {
    #[command(flatten)]
    run: RunArgs,

    #[command(flatten)]
    habits: Habits,
}

/// What the user asks for. A request for help is answered here, and a bad command line refused.
pub fn parse(mut args: Vec<OsString>) -> RunArgs {
    let own = args.len().min(1);
    args.splice(own..own, words_of(OPTIONS_VARIABLE).unwrap_or_else(|error| fail(error, USAGE)));
    let cli = Cli::parse_from(args);
    cli.habits.answer(Cli::command);
    cli.run
}

/// The words of an environment variable, split as a shell would.
fn words_of(variable: &str) -> Result<Vec<OsString>, String> {
    let text = std::env::var_os(variable).unwrap_or_default();
    let words =
        shlex::bytes::split(text.as_bytes()).ok_or_else(|| format!("{variable} has an unclosed quote"))?;
    Ok(words.into_iter().map(OsString::from_vec).collect())
}
