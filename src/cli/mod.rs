//! The command line.
//!
//! Invariant: only the first argument can name a subcommand, so `unsnarl -- report` runs a program.

mod habits;
mod outputs;
mod run;
mod selection;

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use clap::{CommandFactory, Parser, Subcommand};

pub use outputs::OutputArgs;
pub use run::{RunArgs, Tool};
pub use selection::SelectionArgs;

use crate::exit::{USAGE, fail};
use crate::report::ReportArgs;
use crate::valgrind;
use habits::Habits;

/// Options for runs whose command line is somebody else's, such as Cargo's.
const OPTIONS_VARIABLE: &str = "UNSNARL_OPTIONS";

pub const HELP_TEMPLATE: &str = "{about}\n{usage-heading} {usage}\n\n{options}";

const USAGES: &str = "unsnarl [OPTIONS] [--] PROGRAM [ARGS]...
       unsnarl report FILE-OR-FOLDER... [OPTIONS]
       unsnarl --tool=helgrind [VALGRIND-OPTIONS] PROGRAM [ARGS]...";

/// Finds data races, deadlocks and lock misuse in an unmodified program
#[derive(Parser)]
#[command(name = "unsnarl", version, override_usage = USAGES, help_template = HELP_TEMPLATE)]
#[command(args_override_self = true, args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
#[command(disable_help_flag = true, disable_version_flag = true, disable_help_subcommand = true)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,

    #[command(flatten)]
    run: RunArgs,

    #[command(flatten)]
    habits: Habits,
}

#[derive(Subcommand)]
pub enum Command {
    #[command(skip)]
    Run(RunArgs),
    /// Merges saved findings, filters and renders them, and fails if any remain
    Report(ReportArgs),
}

/// What the user asks for. A request for help is answered here, and a bad command line refused.
pub fn parse(args: &[OsString]) -> Command {
    let (name, args) =
        args.split_first().map_or(("".as_ref(), args), |(name, args)| (name.as_os_str(), args));
    let defaults = || words_of(OPTIONS_VARIABLE).unwrap_or_else(|error| fail(error, USAGE));
    if let Some(translation) = valgrind::translate(name, args) {
        let run = parse_own(&defaults(), &translation.args, valgrind::USAGE).run;
        return Command::Run(RunArgs { valgrind: Some(translation.manners), ..run });
    }
    let is_run = !args.first().and_then(|word| word.to_str()).is_some_and(Command::has_subcommand);
    let cli = parse_own(&is_run.then(defaults).unwrap_or_default(), args, USAGE);
    cli.command.unwrap_or(Command::Run(cli.run))
}

fn parse_own(defaults: &[OsString], args: &[OsString], refusal: i32) -> Cli {
    let cli = Cli::try_parse_from([&"unsnarl".into()].into_iter().chain(defaults).chain(args));
    let cli = cli.unwrap_or_else(|error| {
        let _ = error.print();
        std::process::exit(if error.use_stderr() { refusal } else { 0 })
    });
    cli.habits.answer(Cli::command);
    // Otherwise the variable would name the program to run, and the real one would pass unchecked.
    if !defaults.is_empty() && cli.run.command.len() > args.len() {
        fail(
            format_args!("{OPTIONS_VARIABLE} has {:?}, which is not an option", cli.run.command[0]),
            refusal,
        );
    }
    cli
}

/// The words of an environment variable, split as a shell would.
fn words_of(variable: &str) -> Result<Vec<OsString>, String> {
    let text = std::env::var_os(variable).unwrap_or_default();
    let words =
        shlex::bytes::split(text.as_bytes()).ok_or_else(|| format!("{variable} has an unclosed quote"))?;
    Ok(words.into_iter().map(OsString::from_vec).collect())
}
