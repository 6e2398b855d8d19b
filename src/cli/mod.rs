//! The command line.
//!
//! Invariant: only the first argument can name a subcommand, so `unsnarl -- report` runs a program.

mod habits;
mod outputs;
mod run;
mod selection;
mod variable;

use std::ffi::OsString;

use clap::{CommandFactory, Parser, Subcommand};

pub use outputs::OutputArgs;
pub use run::{RunArgs, Tool};
pub use selection::SelectionArgs;

use crate::exit::{USAGE, fail};
use crate::report::ReportArgs;
use crate::valgrind;
use habits::Habits;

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
    if let Some(translation) = valgrind::translate(name, args) {
        let run = parse_run(&translation.presets, &translation.args, valgrind::USAGE);
        return Command::Run(RunArgs { valgrind: Some(translation.manners), ..run });
    }
    if args.first().and_then(|word| word.to_str()).is_some_and(Command::has_subcommand)
        && let Some(command) = parse_own(args, USAGE).command
    {
        return command;
    }
    Command::Run(parse_run(&[], args, USAGE))
}

/// The variable's options replace `presets`, and `args` replace both.
fn parse_run(presets: &[OsString], args: &[OsString], refusal: i32) -> RunArgs {
    let defaults = variable::words().unwrap_or_else(|error| fail(error, refusal));
    let mut run = parse_own(&[presets, &defaults, args].concat(), refusal).run;
    if !defaults.is_empty() {
        let shared = parse_own(&[&defaults[..], &["--".into(), "program".into()]].concat(), refusal).run;
        // Otherwise the variable would name the program to run, and the real one would pass unchecked.
        if let [word, _, ..] = &shared.command[..] {
            fail(format_args!("{} has {word:?}, which is not an option", variable::NAME), refusal);
        }
        variable::share_outputs(&mut run, shared.outputs).unwrap_or_else(|error| fail(error, refusal));
    }
    if run.tool == Tool::None
        && let Some((option, _)) = run.outputs.paths().find(|(_, path)| path.is_some())
    {
        fail(format_args!("--tool none checks nothing, so it cannot write --{option}"), refusal);
    }
    run
}

fn parse_own(args: &[OsString], refusal: i32) -> Cli {
    let cli = Cli::try_parse_from([&"unsnarl".into()].into_iter().chain(args));
    let cli = cli.unwrap_or_else(|error| {
        if let Some(cause) = valgrind::cause_of(&error, refusal == valgrind::USAGE) {
            fail(cause, refusal);
        }
        let _ = error.print();
        std::process::exit(if error.use_stderr() { refusal } else { 0 })
    });
    cli.habits.answer(Cli::command);
    cli
}
