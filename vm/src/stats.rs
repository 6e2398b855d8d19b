//! Where a run went, for `--stats`: how often emitted code came to Rust, why, and for how long.
//!
//! Invariant: unless the figures are asked for, the gate calls a handler that knows nothing of them.
//! Gives up: times are by the clock on the wall, so an event that waits is charged with the wait.

use std::fmt::Write;
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use crate::engine::Engine;
use crate::gate::{Payload, Reason};
use crate::sites::{Role, SiteId};
use crate::{Tool, lock};

/// How many of the dearest places in the program, and kinds of entry, are listed.
const PLACES: usize = 8;
const KINDS: usize = 16;

#[derive(Clone, Copy)]
pub(crate) enum Counter {
    Blocks,
    TranslationNanoseconds,
    CodeBytes,
    Misses,
    Runs,
    AccessesInRuns,
    Switches,
}

const COUNTERS: [&str; Counter::Switches as usize + 1] = [
    "blocks translated",
    "nanoseconds spent translating",
    "bytes of code made",
    "checks that were no repeat, about",
    "runs swept",
    "accesses in runs",
    "times a thread got its turn back",
];

#[derive(Clone, Copy, Default)]
struct Cost {
    count: u64,
    ticks: u64,
}

impl std::ops::AddAssign for Cost {
    fn add_assign(&mut self, other: Self) {
        *self = Self { count: self.count + other.count, ticks: self.ticks + other.ticks };
    }
}

/// What an event's cost is added to.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Account(pub Reason, pub SiteId);

pub(crate) struct Stats {
    /// When the run began, by both clocks. `None` if no figures are kept.
    start: Option<(Instant, u64)>,
    counters: [AtomicU64; COUNTERS.len()],
    events: Mutex<FxHashMap<Account, Cost>>,
}

pub(crate) fn ticks() -> u64 {
    // SAFETY: every x86-64 processor has the instruction.
    unsafe { std::arch::x86_64::_rdtsc() }
}

impl Account {
    pub fn of(payload: Payload, innermost_hook: Option<SiteId>, engine: &Engine) -> Self {
        let site = match payload.reason() {
            Reason::Access | Reason::ComputedAccess | Reason::Hook => Some(payload.site()),
            Reason::StartRun => Some(engine.runs.get(crate::runs::Slot(payload.argument())).0),
            Reason::HookReturn => innermost_hook,
            _ => None,
        };
        Self(payload.reason(), site.unwrap_or(SiteId::BOUNDARY))
    }

    fn name(self, engine: &Engine, tool: &impl Tool) -> String {
        let site = engine.sites.get(self.1);
        let label = || tool.label(site.tag, site.role == Role::Hook);
        match self.0 {
            Reason::HookReturn => format!("return from {}", label()),
            _ if site.role == Role::Hook => format!("call of {}", label()),
            Reason::Access => format!("access: {}", label()),
            Reason::ComputedAccess => "access: masked, gathered or repeated".into(),
            Reason::StartRun => "start of a run".into(),
            Reason::Link | Reason::Stale => "branch to new code".into(),
            Reason::Dispatch => "end of a quantum, or new indirect target".into(),
            Reason::Return => "return that was not predicted, or ends a run".into(),
            Reason::Syscall => "system call".into(),
            reason => format!("{reason:?}").to_lowercase(),
        }
    }
}

impl Stats {
    pub fn new(enabled: bool) -> Self {
        let start = enabled.then(|| (Instant::now(), ticks()));
        Self { start, counters: Default::default(), events: Mutex::default() }
    }

    #[inline(always)]
    pub fn is_enabled(&self) -> bool {
        self.start.is_some()
    }

    #[inline(always)]
    pub fn add(&self, counter: Counter, amount: u64) {
        if self.is_enabled() {
            self.counters[counter as usize].fetch_add(amount, Relaxed);
        }
    }

    pub fn charge(&self, account: Account, ticks: u64) {
        *lock(&self.events).entry(account).or_default() += Cost { count: 1, ticks };
    }

    /// The figures as text, if they are kept.
    pub fn render(&self, engine: &Engine, tool: &impl Tool) -> Option<String> {
        let (began, first_tick) = self.start?;
        let (elapsed, all_ticks) = (began.elapsed(), ticks() - first_tick);
        let time = |cost: Cost| elapsed.mul_f64(cost.ticks as f64 / all_ticks as f64);
        let (mut kinds, mut places) = (FxHashMap::default(), FxHashMap::default());
        for (&account, &cost) in lock(&self.events).iter() {
            *kinds.entry(account.name(engine, tool)).or_default() += cost;
            let site = engine.sites.get(account.1);
            if matches!(site.role, Role::Read | Role::Write) {
                *places.entry(site.pc).or_default() += cost;
            }
        }
        let mut text =
            format!("unsnarl: statistics of process {}, after {elapsed:.3?}\n", std::process::id());
        table(&mut text, "entries to the engine", dearest(kinds).take(KINDS), time);
        let places = dearest(places).take(PLACES).map(|(pc, cost)| {
            (format!("{pc} {}", tool.describe(pc).unwrap_or_default().escape_debug()), cost)
        });
        table(&mut text, "instructions whose checks came to Rust", places, time);
        let own = COUNTERS.into_iter().zip(self.counters.iter().map(|counter| counter.load(Relaxed)));
        let stacks = ("distinct stacks", engine.contexts.count().into());
        for (name, value) in own.chain([stacks]).chain(tool.figures()) {
            let _ = writeln!(text, "{value:>12}  {name}");
        }
        Some(text)
    }
}

fn dearest<K>(costs: FxHashMap<K, Cost>) -> impl Iterator<Item = (K, Cost)> {
    let mut costs: Vec<_> = costs.into_iter().collect();
    costs.sort_by_key(|(_, cost)| std::cmp::Reverse(cost.ticks));
    costs.into_iter()
}

fn table(
    text: &mut String,
    title: &str,
    rows: impl Iterator<Item = (String, Cost)>,
    time: impl Fn(Cost) -> Duration,
) {
    let _ = writeln!(text, "{:>12} {:>10} {:>10}  {title}", "count", "ms", "ns each");
    for (name, cost) in rows {
        let nanoseconds = time(cost).as_nanos() as u64;
        let (total, each) = (nanoseconds as f64 / 1e6, nanoseconds / cost.count);
        let _ = writeln!(text, "{:>12} {total:>10.1} {each:>10}  {name}", cost.count);
    }
    text.push('\n');
}
