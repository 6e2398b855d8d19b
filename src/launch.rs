//! Puts the engine, a tool and the reporter together, for a new run or after the guest's `exec`.

use std::ffi::OsString;
use std::path::Path;

use detector::{Detector, Settings};
use reports::{Reporter, Sink};
use vm::{Guest, Handover, Launch, LaunchError, NewThread, Program, StartUp};

use crate::cli::{self, RunArgs, Tool};
use crate::exit::{USAGE, fail};

/// Shadow memory is reserved as it is needed. With less than this, even a small program would run unchecked.
const ADDRESS_SPACE: u64 = 256 << 30;

/// The engine alone.
struct NoTool;

impl vm::Tool for NoTool {
    type Thread = ();

    fn spawn(&self, _: Option<(&mut (), &mut Guest)>, _: &NewThread) {}

    fn handover(&self, _: &mut (), _: &Path) -> Option<OsString> {
        Some(OsString::new())
    }
}

fn cannot_launch(error: LaunchError) -> ! {
    fail(&error, error.exit_status())
}

fn sink(launch: &Launch) -> Option<Sink> {
    let standard_error = launch.standard_error.clone()?;
    Some(Sink::new(standard_error.is_terminal(), move |bytes| standard_error.write_all(bytes)))
}

pub fn run(start_up: StartUp, args: Vec<OsString>) -> ! {
    let (launch, detection) = match &args[..] {
        [_, flag, rest @ ..] if flag == Handover::FLAG => after_exec(rest),
        _ => new_run(cli::parse(args)),
    };
    let Some((settings, reporter)) = detection else { vm::run(start_up, launch, NoTool, cannot_launch) };
    let detector = Detector::new(settings, reporter, launch.schedule)
        .unwrap_or_else(|error| cannot_launch(error.into()));
    vm::run(start_up, launch, detector, cannot_launch)
}

fn new_run(cli: RunArgs) -> (Launch, Option<(Settings, Reporter)>) {
    let program = Program::find(&cli.command[0], cli.command.clone())
        .unwrap_or_else(|error| cannot_launch(error.into()));
    let mut launch = Launch::new(program, cli.schedule());
    launch.perf_map = cli.perf_map;
    if let Some(length) = cli.timeout.filter(|length| !length.is_zero()) {
        launch.limit_time(length);
    }
    if cli.tool == Tool::None {
        return (launch, None);
    }
    vm::require_address_space(ADDRESS_SPACE).unwrap_or_else(|error| cannot_launch(error));
    let settings = cli.settings();
    let reporter =
        Reporter::start(cli.report_options(), sink(&launch)).unwrap_or_else(|error| fail(error, USAGE));
    (launch, Some((settings, reporter)))
}

fn after_exec(args: &[OsString]) -> (Launch, Option<(Settings, Reporter)>) {
    let Handover { launch, tool } = Handover::parse(args).unwrap_or_else(|error| cannot_launch(error));
    let detection = Settings::from_handover(&tool).map(|(settings, state)| {
        let reporter = Reporter::resume(&state, launch.program.args(), sink(&launch));
        (settings, reporter.unwrap_or_else(|error| fail(error, vm::INTERNAL_ERROR)))
    });
    (launch, detection)
}
