//! Starts the guest's main thread, at the start of a run and after each `exec`.

use std::convert::Infallible;
use std::ffi::{CStr, OsStr, OsString, c_char};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use std::{fmt, io};

use syscalls::Sysno;

use crate::addr::{GuestAddr, PAGE};
use crate::cache::Arena;
use crate::cpu::{RSP, mailbox};
use crate::engine::Engine;
use crate::hidden::{Hidden, StandardError};
use crate::host::call::{self, address, gettid};
use crate::host::region::Region;
use crate::host::thread::{HOST_STACK, auxiliary_value, leave_stack};
use crate::loader::{AuxEntry, Image, LoadError, Program, host_auxv};
use crate::process::{Limits, Process, VIRTUAL_LIMITS, real_limit, set_real_limit};
use crate::regions::Attributes;
use crate::signal::{self, Actions, TimeLimit, host::HandlerStack};
use crate::stacks::ShadowStack;
use crate::stats::Stats;
use crate::syscall::bpf::Filter;
use crate::thread::Thread;
use crate::tool::NewThread;
use crate::vcpu::Vcpu;
use crate::{Schedule, ThreadId, Tool, lock, memory};

/// The exit status for a fault of our own: `EX_SOFTWARE`.
pub const INTERNAL_ERROR: i32 = 70;

/// The most that we take the main stack to grow to.
const LARGEST_STACK: u64 = 1 << 30;

static WITNESS: OnceLock<fn(&[u8])> = OnceLock::new();

/// Has `witness` told the reason for an [`internal_error`], perhaps in a signal handler.
pub fn on_internal_error(witness: fn(&[u8])) {
    let _ = WITNESS.set(witness);
}

/// Ends the process for a fault of our own. Safe to call in a signal handler.
pub fn internal_error(what: fmt::Arguments) -> ! {
    use io::Write;
    const OPENING: &str = "unsnarl: internal error, not a fault of the program: ";
    // The witness may fail in its turn.
    static TELLER: AtomicU64 = AtomicU64::new(0);
    let mut line = io::Cursor::new([0; 512]);
    let _ = writeln!(line, "{OPENING}{what}");
    let thread = gettid() as u64;
    // It goes first, since standard error may block.
    if let Some(witness) = WITNESS.get().filter(|_| TELLER.swap(thread, Relaxed) != thread) {
        witness(&line.get_ref()[OPENING.len()..line.position() as usize]);
    }
    let _ = call::call(Sysno::write, [2, address(line.get_ref()), line.position()]);
    call::exit_process(INTERNAL_ERROR)
}

/// What the kernel gave this process.
pub struct StartUp {
    environment: Vec<&'static CStr>,
    auxv: Vec<AuxEntry>,
}

impl StartUp {
    /// # Safety
    /// `envp` must be the third argument of `main`, and the process must have only this thread.
    pub unsafe fn new(envp: *const *const c_char) -> Self {
        // SAFETY: the array ends with a null pointer, and its strings last as long as the process.
        let entry = |index| unsafe {
            Some(envp.add(index).read()).filter(|at| !at.is_null()).map(|at| CStr::from_ptr(at))
        };
        // SAFETY: the caller's promise.
        Self { environment: (0..).map_while(entry).collect(), auxv: unsafe { host_auxv(envp) } }
    }
}

pub struct Launch {
    pub program: Program,
    pub schedule: Schedule,
    pub standard_error: Option<Arc<StandardError>>,
    /// Name emitted code for `perf`, until the program calls `exec`.
    pub perf_map: bool,
    /// Print where the run went when the process ends, unless it calls `exec`.
    pub stats: bool,
    time_limit: Option<TimeLimit>,
    limits: Limits,
    kept: Vec<Arc<Hidden>>,
    /// What the engine before us left open only until the program is loaded.
    spent: Vec<Arc<Hidden>>,
    filters: Vec<Arc<Filter>>,
}

impl Launch {
    pub fn new(program: Program, schedule: Schedule) -> Self {
        let limits = VIRTUAL_LIMITS.map(real_limit);
        // A soft limit on memory is for the program, which we hold to it ourselves.
        for resource in [libc::RLIMIT_AS, libc::RLIMIT_DATA] {
            let _ = set_real_limit(resource, [real_limit(resource)[1]; 2]);
        }
        Self {
            program,
            schedule,
            standard_error: StandardError::capture(),
            perf_map: false,
            stats: false,
            time_limit: None,
            limits,
            kept: Vec::new(),
            spent: Vec::new(),
            filters: Vec::new(),
        }
    }

    /// Ends this process, and all that it starts, once so much time has passed from now.
    pub fn limit_time(&mut self, length: Duration) {
        self.time_limit = Some(TimeLimit::starting_now(length));
    }
}

/// Fails unless this much more address space can be reserved.
pub fn require_address_space(bytes: u64) -> Result<(), LaunchError> {
    Ok(Region::new(bytes).map(drop)?)
}

#[derive(Debug, thiserror::Error)]
pub enum LaunchError {
    #[error(transparent)]
    Load(#[from] LoadError),
    #[error("this processor lacks {0}, which unsnarl needs")]
    Processor(&'static str),
    #[error(
        "cannot reserve address space ({0}); lift `ulimit -v` and `ulimit -d`, and set vm.overcommit_memory to 0"
    )]
    AddressSpace(#[from] io::Error),
    #[error("cannot create a timer for the time limit ({0}); raise `ulimit -i`")]
    Timer(syscalls::Errno),
    #[error("the arguments after {} are not ours", Handover::FLAG)]
    Handover,
}

impl LaunchError {
    pub fn exit_status(&self) -> i32 {
        if let Self::Load(error) = self { error.exit_status() } else { 126 }
    }
}

/// What one engine tells the next, on the command line of an `exec`.
pub struct Handover {
    pub launch: Launch,
    /// From [`Tool::handover`].
    pub tool: OsString,
}

impl Handover {
    /// The first argument of such a command line.
    pub const FLAG: &str = "--continue-after-exec";

    pub(crate) fn command_line(
        engine: &Engine,
        process: &Process,
        filters: &[Arc<Filter>],
        carried: Option<&Arc<Hidden>>,
        tool: OsString,
        [name, path]: [&Path; 2],
        args: Vec<OsString>,
    ) -> Vec<OsString> {
        let (descriptor, terminal) = process
            .standard_error
            .as_ref()
            .map_or((-1, false), |hidden| (hidden.descriptor.number(), hidden.is_terminal()));
        let mut numbers = vec![engine.scheduler.schedule as u64, descriptor as u64, terminal.into()];
        numbers.extend(lock(&process.limits).as_flattened());
        let kept: Vec<_> = lock(&process.kept).iter().map(|file| file.number() as u64).collect();
        let spent: Vec<_> = process.program.iter().chain(carried).map(|file| file.number() as u64).collect();
        let time_limit = engine.time_limit.as_ref().map(TimeLimit::words).unwrap_or_default();
        let lists = [&numbers[..], &kept, &spent, &time_limit]
            .into_iter()
            .chain(filters.iter().map(|filter| filter.words()));
        let text =
            |list: &[u64]| list.iter().map(|number| format!("{number:x}")).collect::<Vec<_>>().join(",");
        let state = lists.map(text).collect::<Vec<_>>().join(";");
        let own = ["unsnarl".into(), Self::FLAG.into(), state.into(), tool, name.into(), path.into()];
        own.into_iter().chain(args).collect()
    }

    /// The tool's part and the program's command line, which can be had even if [`Self::parse`] fails.
    pub fn tool_and_command(args: &[OsString]) -> Option<(&OsStr, &[OsString])> {
        Some((args.get(1)?, args.get(4..)?))
    }

    /// `args` is what follows [`Handover::FLAG`].
    pub fn parse(args: &[OsString]) -> Result<Self, LaunchError> {
        let [state, tool, name, path, args @ ..] = args else { return Err(LaunchError::Handover) };
        let state = state.to_string_lossy();
        let mut lists = state
            .split(';')
            .map(|list| list.split(',').map_while(|number| u64::from_str_radix(number, 16).ok()).collect());
        let numbers: Vec<u64> = lists.next().unwrap_or_default();
        let adopt = |list: Vec<u64>| list.into_iter().map(|number| Hidden::adopt(number as i32)).collect();
        let [kept, spent] = [(); 2].map(|()| lists.next().map(adopt).unwrap_or_default());
        let time_limit = lists.next().and_then(|words| TimeLimit::from_words(&words));
        let [schedule, descriptor, terminal, limits @ ..] = &numbers[..] else {
            return Err(LaunchError::Handover);
        };
        let launch = Launch {
            program: crate::with_spare_descriptors(|| Program::at(Path::new(path), args.to_vec()))?
                .started_as(Path::new(name)),
            schedule: if *schedule == Schedule::Parallel as u64 {
                Schedule::Parallel
            } else {
                Schedule::Fair
            },
            standard_error: (*descriptor as i32 >= 0)
                .then(|| StandardError::adopt(*descriptor as i32, *terminal != 0)),
            perf_map: false,
            stats: false,
            time_limit,
            limits: limits.as_chunks().0.try_into().map_err(|_| LaunchError::Handover)?,
            kept,
            spent,
            filters: lists
                .map(|words| Filter::new(words).map(Arc::new))
                .collect::<Option<_>>()
                .ok_or(LaunchError::Handover)?,
        };
        Ok(Self { launch, tool: tool.clone() })
    }
}

/// Runs the program in place of this process. If it cannot start, `fail` is told why.
pub fn run<T: Tool>(start_up: StartUp, launch: Launch, tool: T, fail: fn(LaunchError) -> !) -> ! {
    // The guest gets the stack that the kernel made, which grows and overflows as it would natively.
    let stack = Region::stack(HOST_STACK).unwrap_or_else(|error| fail(error.into()));
    leave_stack(
        stack,
        Box::new(move |top| {
            let Err(error) = start(start_up, launch, tool, top);
            fail(error)
        }),
    )
}

fn start<T: Tool>(
    start_up: StartUp,
    launch: Launch,
    mut tool: T,
    top: GuestAddr,
) -> Result<Infallible, LaunchError> {
    if !is_x86_feature_detected!("sse4.2") || !is_x86_feature_detected!("xsave") {
        return Err(LaunchError::Processor("SSE 4.2 or XSAVE"));
    }
    let (shadow, handler_stack) = (ShadowStack::new()?, HandlerStack::new()?);
    let arena = Arena::new(launch.perf_map)?;
    let binary = launch.program.binary().to_owned();
    let image = crate::with_spare_descriptors(|| {
        // SAFETY: `leave_stack` has freed the kernel's stack below `top`, and `StartUp` vouches for one thread.
        unsafe { launch.program.load(&start_up.environment, &start_up.auxv, top) }
    })?;
    let program = Hidden::on(&binary);
    launch.spent.iter().for_each(|file| file.close());
    let cache = arena.start()..arena.end();
    let stack_bottom = top.page_up() - real_limit(libc::RLIMIT_STACK)[0].min(LARGEST_STACK) / PAGE * PAGE;
    let engine = Engine::new(
        arena,
        Stats::new(launch.stats),
        &mut tool,
        launch.schedule,
        image.executable.clone(),
        stack_bottom..top.page_up(),
    )?;
    let engine = &*Box::leak(Box::new(Engine { time_limit: launch.time_limit, ..engine }));
    *lock(&engine.program_break) = image.brk_start..image.brk_start;
    signal::host::watch_cache(cache, engine.stubs.exit);
    handler_stack.activate();
    mailbox().mask.store(signal::host::set_host_mask(u64::MAX), Relaxed);
    let actions = Actions::inherit();
    signal::host::restore_mask();
    engine.time_limit.iter().try_for_each(TimeLimit::start).map_err(LaunchError::Timer)?;

    let process = Process { program, ..Process::new(actions, launch.limits, launch.standard_error) };
    // SAFETY: this is the main thread's one `Vcpu`.
    let mut vcpu = unsafe { Vcpu::new(engine, Arc::new(process), ThreadId(1), Arc::default(), shadow) };
    (vcpu.pc, vcpu.cpu.gpr[RSP], vcpu.cpu.rflags) = (image.entry, image.stack_pointer.0, 0x202);
    (vcpu.filters, *lock(&vcpu.process.kept)) = (launch.filters, launch.kept);
    vcpu.shadow.start(vcpu.cpu, image.stack_pointer, engine.stubs.wrong_return);

    let tool = &*Box::leak(Box::new(tool));
    let main = NewThread {
        id: vcpu.id,
        kernel_id: gettid(),
        stack_pointer: image.stack_pointer,
        stack_bottom: Some(stack_bottom),
        thread_pointer: GuestAddr(0),
        exit_word: GuestAddr(0),
    };
    let mut thread = Thread { vcpu, tool, state: tool.spawn(None, &main), exit_status: None };
    engine.watch_memory.store(tool.watches_memory(), Relaxed);
    announce(&mut thread, &image, stack_bottom.max(top.page_up() - (8 << 20))..top.page_up());
    thread.run();
    let status = thread.exit_status.unwrap_or(0);
    thread.retire_with(|| handler_stack.recycle());
    loop {
        let _ = call::call(Sysno::exit, [status as u64]);
    }
}

/// Records the mappings that the guest starts with.
fn announce<T: Tool>(thread: &mut Thread<T>, image: &Image, stack: std::ops::Range<GuestAddr>) {
    let executable = if image.executable_stack { libc::PROT_EXEC } else { 0 };
    let stack_attributes =
        Attributes { protection: Attributes::DATA.protection | executable, ..Attributes::DATA };
    lock(&thread.vcpu.engine.regions).set(stack, Some(stack_attributes));
    let site = thread.here();
    for mapping in &image.mappings {
        let attributes =
            Attributes { protection: mapping.prot, shared: false, file_backed: mapping.file.is_some() };
        let file = mapping.file.as_ref().map(|(path, offset)| (path.as_path(), *offset));
        thread.note_mapping(mapping.range.clone(), attributes, file, site);
    }
    let vdso = GuestAddr(auxiliary_value(libc::AT_SYSINFO_EHDR));
    if let Some(size) = image_size(vdso) {
        let attributes =
            Attributes { protection: libc::PROT_READ | libc::PROT_EXEC, shared: false, file_backed: true };
        let name = PathBuf::from(OsStr::from_bytes(b"[vdso]"));
        thread.note_mapping(vdso..(vdso + size).page_up(), attributes, Some((&name, 0)), site);
    }
}

/// The size of an ELF image that is mapped whole, which ends with its section headers.
fn image_size(image: GuestAddr) -> Option<u64> {
    if image.is_null() {
        return None;
    }
    let [section_headers, _, counts] = memory::read_words(image + 40).ok()?;
    Some(section_headers + (counts >> 16 & 0xffff) * (counts >> 32 & 0xffff))
}
