//! Puts the engine, a tool and the reporter together, for a new run or after the guest's `exec`.

use std::ffi::OsString;
use std::fmt::Display;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use detector::{Detector, Settings};
use reports::{Options, Reporter, Sink};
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

fn install(reporter: Reporter) -> &'static Reporter {
    vm::on_internal_error(|reason| {
        REPORTER.get().into_iter().for_each(|reporter| reporter.internal_error(reason))
    });
    REPORTER.get_or_init(|| reporter)
}

/// After `exec`. Unless the program is at fault it would have run natively, and its parent may never tell.
fn cannot_continue(error: LaunchError) -> ! {
    if let Some(reporter) = REPORTER.get().filter(|_| !matches!(error, LaunchError::Load(_))) {
        reporter.internal_error(error.to_string().as_bytes());
    }
    cannot_launch(error)
}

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
    let only_json =
        Options { json: options.json.clone(), command: options.command.clone(), ..Options::default() };
    let reporter = Reporter::start(options, sink(standard_error)).unwrap_or_else(|error| {
        // A folder that runs share must not pass for want of this one. A file may be one of the inputs.
        if only_json.json.as_deref().is_some_and(reports::names_folder) {
            let _ = Reporter::start(only_json, None).map(install);
        }
        give_up(&error, refusal)
    });
    let reporter = install(reporter);
    loaded.unwrap_or_else(|error| give_up(&error, refusal));
    let launch = launch.and_then(|launch| vm::require_address_space(ADDRESS_SPACE).and(Ok(launch)));
    detect(start_up, launch.unwrap_or_else(|error| cannot_launch(error)), settings, reporter, cannot_launch)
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
    let parsed = Handover::parse(args).map(|handover| handover.launch);
    let Some((tool, command)) = Handover::tool_and_command(args).filter(|(tool, _)| !tool.is_empty()) else {
        vm::run(start_up, parsed.unwrap_or_else(|error| cannot_launch(error)), NoTool, cannot_launch)
    };
    let (settings, state) =
        Settings::from_handover(tool).unwrap_or_else(|| cannot_launch(LaunchError::Handover));
    let (command, standard_error) = match &parsed {
        Ok(launch) => (launch.program.args(), launch.standard_error.clone()),
        Err(_) => (command, StandardError::capture()),
    };
    let reporter = Reporter::resume(&state, command, sink(standard_error))
        .unwrap_or_else(|error| fail(error, vm::INTERNAL_ERROR));
    let reporter = install(reporter);
    detect(
        start_up,
        parsed.unwrap_or_else(|error| cannot_continue(error)),
        settings,
        reporter,
        cannot_continue,
    )
}

fn detect(
    start_up: StartUp,
    launch: Launch,
    settings: Settings,
    reporter: &Reporter,
    fail: fn(LaunchError) -> !,
) -> ! {
    let detector =
        Detector::new(settings, reporter.clone(), launch.schedule).unwrap_or_else(|error| fail(error.into()));
    vm::run(start_up, launch, detector, fail)
}
