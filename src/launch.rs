//! Puts the engine, a tool and the reporter together, for a new run or after the guest's `exec`.

use std::ffi::OsString;
use std::fmt::Display;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use detector::{Detector, Settings};
use reports::{Reporter, Sink};
use vm::{Guest, Handover, Launch, LaunchError, NewThread, Program, StandardError, StartUp};

use crate::cli::{RunArgs, Tool};
use crate::exit::fail;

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

/// The engine takes a plain function to call when it cannot start, and that must record the failure too.
static REPORTER: OnceLock<Reporter> = OnceLock::new();

fn cannot_launch(error: LaunchError) -> ! {
    give_up(&error, error.exit_status())
}

/// A harness may discard the status and standard error, so the outputs say that nothing ran.
fn give_up(reason: &dyn Display, status: i32) -> ! {
    if let Some(reporter) = REPORTER.get() {
        reporter.not_started(reason.to_string());
        reporter.finish(0);
    }
    fail(reason, status)
}

fn sink(standard_error: Option<Arc<StandardError>>) -> Option<Sink> {
    let standard_error = standard_error?;
    Some(Sink::new(standard_error.is_terminal(), move |bytes| standard_error.write_all(bytes)))
}

pub fn new_run(start_up: StartUp, args: RunArgs) -> ! {
    let launch = prepare(&args);
    if args.tool == Tool::None {
        vm::run(start_up, launch.unwrap_or_else(|error| cannot_launch(error)), NoTool, cannot_launch);
    }
    let standard_error =
        launch.as_ref().map_or_else(|_| StandardError::capture(), |ready| ready.standard_error.clone());
    let (settings, refusal) = (args.settings(), args.refusal_status());
    let (options, loaded) = args.report_options();
    let reporter =
        Reporter::start(options, sink(standard_error)).unwrap_or_else(|error| fail(error, refusal));
    let reporter = REPORTER.get_or_init(|| reporter);
    loaded.unwrap_or_else(|error| give_up(&error, refusal));
    let launch = launch.and_then(|launch| vm::require_address_space(ADDRESS_SPACE).and(Ok(launch)));
    detect(start_up, launch.unwrap_or_else(|error| cannot_launch(error)), settings, reporter)
}

fn prepare(args: &RunArgs) -> Result<Launch, LaunchError> {
    let mut launch = Launch::new(Program::find(&args.command[0], args.command.clone())?, args.schedule());
    (launch.perf_map, launch.stats) = (args.perf_map, args.stats);
    if let Some(length) = args.timeout.filter(|length| !length.is_zero()) {
        launch.limit_time(length);
    }
    Ok(launch)
}

/// `args` is what follows [`Handover::FLAG`].
pub fn after_exec(start_up: StartUp, args: &[OsString]) -> ! {
    let Handover { launch, tool } = Handover::parse(args).unwrap_or_else(|error| cannot_launch(error));
    let Some((settings, state)) = Settings::from_handover(&tool) else {
        vm::run(start_up, launch, NoTool, cannot_launch)
    };
    let reporter = Reporter::resume(&state, launch.program.args(), sink(launch.standard_error.clone()))
        .unwrap_or_else(|error| fail(error, vm::INTERNAL_ERROR));
    detect(start_up, launch, settings, REPORTER.get_or_init(|| reporter))
}

fn detect(start_up: StartUp, launch: Launch, settings: Settings, reporter: &Reporter) -> ! {
    let detector = Detector::new(settings, reporter.clone(), launch.schedule)
        .unwrap_or_else(|error| cannot_launch(error.into()));
    vm::run(start_up, launch, detector, cannot_launch)
}
