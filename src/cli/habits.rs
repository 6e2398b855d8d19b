//! Help, shell completions and the manual page, which are all made from the options' own definitions.

use std::io::Write;

use clap::{ArgAction, Args, Command};
use clap_complete::Shell;
use clap_mangen::Man;
use clap_mangen::roff::{Roff, bold, roman};

use crate::exit::fail;

const STATUSES: &[(&str, &str)] = &[
    ("66", "There are findings, and the program exited 0. Any other status of the program's passes through."),
    ("2", "A bad option or input, or an output that cannot be created."),
    ("65", "From unsnarl report: nothing was checked, or a run is incomplete."),
    ("70", "A fault in unsnarl itself."),
    ("74", "Output was lost."),
    ("124", "The run reached its --timeout."),
    ("126, 127", "The program cannot be run, or is missing."),
];

const VARIABLES: &[(&str, &str)] = &[
    (
        super::variable::NAME,
        "Options for a run, split as a shell would, and put before the command line's. An output that it names is a folder, which the runs share.",
    ),
    ("VALGRIND_OPTS", "The same, when unsnarl stands in for Valgrind."),
    ("NO_COLOR", "If it is not empty, the text has no colour."),
];

#[derive(Args)]
pub struct Habits {
    /// Print the main options; --help-all has the rest
    #[arg(short, long, action = ArgAction::HelpShort, global = true)]
    help: (),

    /// Print every option
    #[arg(long, action = ArgAction::HelpLong, global = true, hide_short_help = true)]
    help_all: (),

    /// Print the version
    #[arg(short = 'V', long, action = ArgAction::Version, hide_short_help = true)]
    version: (),

    /// Print completions for a shell
    #[arg(long, value_name = "SHELL", hide_short_help = true)]
    completions: Option<Shell>,

    /// Print the manual page, in roff
    #[arg(long, hide_short_help = true)]
    man_page: bool,
}

impl Habits {
    /// Prints what was asked for, if anything, and then exits.
    pub fn answer(&self, command: fn() -> Command) {
        let mut text = Vec::new();
        let made = match self.completions {
            Some(shell) => {
                clap_complete::generate(shell, &mut command(), "unsnarl", &mut text);
                Ok(())
            }
            None if self.man_page => manual(command(), &mut text),
            None => return,
        };
        match made.and_then(|()| std::io::stdout().write_all(&text)) {
            Ok(()) => std::process::exit(0),
            Err(error) => fail(error, reports::Outcome::WRITE_FAILED.into()),
        }
    }
}

/// One page, with a section for each subcommand.
fn manual(command: Command, page: &mut Vec<u8>) -> std::io::Result<()> {
    let in_full = |command: Command| command.mut_args(|option| option.hide_short_help(false));
    let mut command = in_full(command).mut_subcommands(in_full);
    command.build();
    let man = Man::new(command.clone());
    man.render_title(page)?;
    man.render_name_section(page)?;
    let mut synopsis = Roff::new();
    synopsis.control("SH", ["SYNOPSIS"]);
    for line in command.render_usage().to_string().lines() {
        synopsis.text([roman(line.trim_start_matches("Usage:").trim())]).control("br", []);
    }
    synopsis.to_writer(page)?;
    man.render_options_section(page)?;
    for subcommand in command.get_subcommands() {
        let title = format!("UNSNARL {}", subcommand.get_name().to_uppercase());
        let about = subcommand.get_about().map(ToString::to_string).unwrap_or_default();
        Roff::new().control("SH", [&*title]).text([roman(about)]).to_writer(page)?;
        let mut options = Vec::new();
        Man::new(subcommand.clone()).render_options_section(&mut options)?;
        page.extend(String::from_utf8_lossy(&options).replace(".SH ", ".SS ").bytes());
    }
    for (title, rows) in [("EXIT STATUS", STATUSES), ("ENVIRONMENT", VARIABLES)] {
        let mut section = Roff::new();
        section.control("SH", [title]);
        for &(term, meaning) in rows {
            section.control("TP", []).text([bold(term)]).text([roman(meaning)]);
        }
        section.to_writer(page)?;
    }
    Ok(())
}
