//! What all the threads of a process share, and translation on demand.

use std::io;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU32};
use std::time::Instant;

use crate::cache::{Arena, Cache, LookupTable};
use crate::gate::{CALL_PROLOGUE, CodeAddr, Stubs};
use crate::launch::internal_error;
use crate::regions::Regions;
use crate::runs::Choices;
use crate::sched::{Schedule, Scheduler};
use crate::signal::TimeLimit;
use crate::sites::{Mode, Sites};
use crate::stacks::{Contexts, Parked};
use crate::stats::{Counter, Stats};
use crate::thread::Roster;
use crate::tool::Routines;
use crate::translate::{self, Environment, Settings, translate};
use crate::{GuestAddr, Tool, lock, with_vector_state_saved};

/// Locks are taken in the order `program_break`, `cache`, `regions`.
pub(crate) struct Engine {
    pub cache: Mutex<Cache>,
    /// Counts the times that the cache has been emptied.
    pub generation: AtomicU32,
    /// Counts the times that any translation has been dropped.
    pub code_changes: AtomicU32,
    pub stubs: Stubs,
    pub table: LookupTable,
    pub sites: Sites,
    pub contexts: Contexts,
    pub runs: Choices,
    pub stats: Stats,
    pub parked: Mutex<Parked>,
    pub regions: Mutex<Regions>,
    /// Its lock is held over every change to the address space, so that tools hear of them in order.
    pub program_break: Mutex<Range<GuestAddr>>,
    /// As far as it may grow.
    pub main_stack: Range<GuestAddr>,
    /// The guest has asked for `MCL_FUTURE`.
    pub locks_new_mappings: AtomicBool,
    /// The guest has opened its own `/proc/PID/mem`.
    pub opened_memory: AtomicBool,
    pub scheduler: Scheduler,
    pub roster: Mutex<Roster>,
    pub time_limit: Option<TimeLimit>,
    pub executable: PathBuf,
    pub threads_created: AtomicU32,
    /// What the first thread passed to `exit`: the status of a process whose threads all exit one by one.
    pub leader_status: AtomicI32,
    pub watch_memory: AtomicBool,
    pub wants_pause: AtomicBool,
    /// The guest has a handler for faults: on an alternate stack, and on the faulting one.
    pub fault_handlers: [AtomicBool; 2],
}

pub(crate) enum Miss {
    /// There is no code to run; the address is the first byte that could not be fetched.
    Fetch(GuestAddr),
    /// The cache has to be emptied first.
    Full,
}

impl Engine {
    pub fn new(
        arena: Arena,
        stats: Stats,
        tool: &mut impl Tool,
        schedule: Schedule,
        executable: PathBuf,
        main_stack: Range<GuestAddr>,
    ) -> io::Result<Self> {
        let (mut arena, contexts) = (arena, Contexts::new()?);
        let stubs = Stubs::emit(&mut arena, &contexts).map_err(io::Error::other)?;
        tool.emit_routines(&mut Routines { arena: &mut arena, stubs: &stubs }).map_err(io::Error::other)?;
        Ok(Self {
            table: LookupTable::new(stubs.not_found)?,
            cache: Mutex::new(Cache::new(arena)),
            generation: AtomicU32::new(0),
            code_changes: AtomicU32::new(0),
            stubs,
            sites: Sites::new()?,
            contexts,
            runs: Choices::default(),
            stats,
            parked: Mutex::default(),
            regions: Mutex::default(),
            program_break: Mutex::default(),
            main_stack,
            locks_new_mappings: AtomicBool::new(false),
            opened_memory: AtomicBool::new(false),
            scheduler: Scheduler::new(schedule),
            roster: Mutex::default(),
            time_limit: None,
            executable,
            threads_created: AtomicU32::new(1),
            leader_status: AtomicI32::new(0),
            wants_pause: AtomicBool::new(false),
            watch_memory: AtomicBool::new(false),
            fault_handlers: Default::default(),
        })
    }

    /// The translation of `pc`, for an indirect branch or for the engine's own return to the guest.
    #[inline]
    pub fn code_for(&self, tool: &impl Tool, pc: GuestAddr, mode: Mode) -> Result<CodeAddr, Miss> {
        if let Some(code) = self.table.get(pc, mode) {
            return Ok(code);
        }
        let mut cache = lock(&self.cache);
        let code = self.block(tool, &mut cache, pc, mode)?;
        self.table.insert(pc, mode, code);
        Ok(code)
    }

    pub fn block<T: Tool>(
        &self,
        tool: &T,
        cache: &mut Cache,
        pc: GuestAddr,
        mode: Mode,
    ) -> Result<CodeAddr, Miss> {
        if let Some(entry) = cache.entry(pc, mode) {
            return Ok(entry);
        }
        if cache.arena.is_full() {
            return Err(Miss::Full);
        }
        let translated = with_vector_state_saved(|| {
            let (regions, began) = (lock(&self.regions), self.stats.is_enabled().then(Instant::now));
            let environment = Environment {
                tool,
                settings: self.settings(tool, pc),
                regions: &regions,
                sites: &self.sites,
                runs: &self.runs,
                stubs: &self.stubs,
                table: &self.table,
                arena: &cache.arena,
                first_link: cache.next_link(),
            };
            let translation = translate(&environment, pc, mode)?;
            let entry = cache.add(pc, mode, &translation)?;
            if let Some(began) = began {
                self.stats.add(Counter::Blocks, 1);
                self.stats.add(Counter::TranslationNanoseconds, began.elapsed().as_nanos() as u64);
                self.stats.add(Counter::CodeBytes, cache.arena.next() - entry.0);
            }
            if cache.arena.names_code {
                let name = tool.describe(pc).unwrap_or_else(|| pc.to_string());
                cache.arena.name(CodeAddr(entry.0 - CALL_PROLOGUE), format_args!("guest: {name}"));
            }
            Ok(entry)
        });
        translated.map_err(|error| match error {
            translate::Error::Fetch(address) => Miss::Fetch(address),
            translate::Error::Encode(error) => internal_error(format_args!("cannot translate {pc}: {error}")),
        })
    }

    fn settings(&self, tool: &impl Tool, pc: GuestAddr) -> Settings {
        let [on_alternate_stack, in_place] = self.fault_handlers.each_ref().map(|flag| flag.load(Relaxed));
        Settings {
            count_branches: self.scheduler.schedule == Schedule::Fair,
            watch_memory: self.watch_memory.load(Relaxed),
            // Every Rust program has a handler on an alternate stack, only to report overflow.
            exact_flags: in_place || on_alternate_stack && !tool.follows_abi(pc),
        }
    }

    /// Every other thread must be stopped, and this one at an exit.
    pub fn empty_cache(&self) {
        lock(&self.cache).clear(&self.table);
        self.generation.fetch_add(1, Relaxed);
        self.code_changes.fetch_add(1, Relaxed);
    }

    /// Has the blocks with the instruction at `pc` made again, though it is unchanged.
    #[cold]
    pub fn remake_code(&self, pc: GuestAddr) {
        with_vector_state_saved(|| lock(&self.cache).discard(&(pc..pc + 1), &self.table));
    }

    pub fn discard_code(&self, range: &Range<GuestAddr>) {
        self.code_changes.fetch_add(1, Relaxed);
        lock(&self.cache).discard(range, &self.table);
    }
}
