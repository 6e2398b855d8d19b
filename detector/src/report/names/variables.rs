//! Names the memory and the locks of a finding by the variables of the calls under way.
//!
//! Invariant: nothing is recorded for this while the program runs. Only the program's own frames are asked, so a
//! name never starts inside a library.
//! Gives up: a call that has returned, as the earlier access's often has, names nothing.

use std::ops::Range;

use reports::{Finding, Kind, Lock, Memory, Name, Nature, Viewpoint};
use symbols::{Call, Registers, Search, Sought};
use vm::{GuestAddr, LiveStack, ThreadId, memory};

use crate::event::Event;
use crate::modules::{Modules, Role};
use crate::{Detector, lock};

/// Of each thread, innermost first. A local is looked for in its own frame however deep that is.
const MOST_CALLS: usize = 24;
const MOST_THREADS: usize = 8;
const MOST_LOCKS: usize = 16;
/// A search can take milliseconds, and of the thousands of stacks that may share a cause only the first is shown.
const MOST_SEARCHES_PER_CAUSE: u32 = 16;

struct GuestMemory<'a> {
    detector: &'a Detector,
    /// The block of the finding, which may have been freed.
    block: Option<Range<u64>>,
}

impl symbols::Memory for GuestMemory<'_> {
    fn word(&self, address: u64) -> Option<u64> {
        memory::read_u64(GuestAddr(address)).ok()
    }

    fn block_at(&self, address: u64) -> Option<Range<u64>> {
        let live =
            || self.detector.block_at(address).map(|(start, block)| start..start.saturating_add(block.size));
        self.block.clone().filter(|block| block.contains(&address)).or_else(live)
    }
}

/// A call in the program's own code.
#[derive(Clone)]
struct OwnCall {
    pc: GuestAddr,
    call: Call,
    /// Its part of the stack.
    frame: Range<u64>,
    /// The function at each level of inlining, innermost first; `None` for a library's.
    functions: Vec<Option<Viewpoint>>,
}

impl Event<'_, '_> {
    /// Names the finding's locks, and its memory if that is at `address`.
    pub(in crate::report) fn name_by_variables(&mut self, finding: &mut Finding, address: Option<u64>) {
        let address = address.filter(|_| !matches!(finding.memory, Memory::LibraryState { .. }));
        if let Some(address) = address {
            finding.name = self.global_named(address, Sought::Data).map(|name| convert(name, None));
        }
        let address = address.filter(|_| finding.name.is_none());
        if address.is_none() && locks_of(finding).all(|lock| lock.name.is_some()) || !self.may_search(finding)
        {
            return;
        }
        let block = match finding.memory {
            Memory::Heap { address, size, .. } => Some(address..address.saturating_add(size)),
            _ => None,
        };
        let memory = GuestMemory { detector: self.detector, block };
        let threads = self.own_calls_of(finding, &memory);
        let unshared = unshared_calls(finding, &threads);
        let modules = lock(&self.detector.modules);
        let name = |address, sought| {
            let mut views = [&unshared, &threads].into_iter();
            views.find_map(|calls| {
                modules
                    .search(calls, address, sought, &memory)
                    .filter(|(name, _)| sought == Sought::Data || !name.is_owner)
            })
        };

        if let Some(address) = address {
            finding.name = name(address, Sought::Data).map(|(name, function)| convert(name, Some(function)));
            if let Memory::Stack { name, .. } | Memory::ThreadLocal { name, .. } = &mut finding.memory {
                *name = finding.name.as_ref().filter(|name| !name.owner).map(|name| name.expression.clone());
            }
        }
        let mut known: Vec<(u64, Option<(String, Viewpoint)>)> = Vec::new();
        for lock in locks_of(finding).filter(|lock| lock.name.is_none()) {
            if known.len() < MOST_LOCKS && known.iter().all(|&(address, _)| address != lock.address) {
                let found = name(lock.address, Sought::Lock);
                // Two calls may each have a `this->mutex`.
                let is_taken =
                    |name: &str| known.iter().flat_map(|(_, found)| found).any(|(other, _)| other == name);
                let found = found.filter(|(name, _)| !is_taken(&name.expression));
                known.push((lock.address, found.map(|(name, function)| (name.expression, function))));
            }
            let found = known.iter().find(|&&(address, _)| address == lock.address);
            (lock.name, lock.named_in) = found.and_then(|(_, name)| name.clone()).unzip();
        }
    }

    fn may_search(&self, finding: &Finding) -> bool {
        // A cycle's cause looks through the wrapper that takes its locks, so its whole stacks tell it apart.
        let depth = if finding.kind == Kind::LockOrder { usize::MAX } else { 1 };
        let own_frames = finding
            .events
            .iter()
            .flat_map(|event| event.stack.iter().filter(|frame| !frame.is_library()).take(depth));
        let mut modules = lock(&self.detector.modules);
        let count = modules.searches.entry(own_frames.map(|frame| frame.offset).collect()).or_default();
        *count = count.saturating_add(1);
        *count <= MOST_SEARCHES_PER_CAUSE
    }

    /// Of this thread, then of the others that the finding mentions, then of the one that made them.
    fn own_calls_of(&mut self, finding: &Finding, memory: &GuestMemory) -> Vec<Vec<OwnCall>> {
        let owner = match &finding.memory {
            Memory::Stack { thread, .. } | Memory::Heap { thread: Some(thread), .. } => Some(thread.id),
            _ => None,
        };
        let involved = finding.events.iter().map(|event| &event.thread);
        let others = involved
            .clone()
            .map(|thread| thread.id)
            .chain(owner)
            .chain(involved.filter_map(|thread| thread.creator));
        let mut ids = vec![self.thread.id];
        for id in others.map(ThreadId) {
            if ids.len() < MOST_THREADS && !ids.contains(&id) {
                ids.push(id);
            }
        }
        let present = self.guest.live_stack();
        let mut modules = lock(&self.detector.modules);
        let mut threads = vec![modules.own_calls(self.thread.id, &present, true, memory)];
        let others = ids[1..].iter().filter_map(|&id| Some((id, self.guest.live_stack_of(id)?)));
        threads.extend(others.map(|(id, stack)| modules.own_calls(id, &stack, false, memory)));
        threads
    }
}

impl Modules {
    /// Unless `is_exact`, the innermost call's place and registers are used only if they fit its frame.
    fn own_calls(
        &mut self,
        thread: ThreadId,
        stack: &LiveStack,
        is_exact: bool,
        memory: &GuestMemory,
    ) -> Vec<OwnCall> {
        let (mut calls, mut registers, mut low) = (Vec::new(), Registers::new(stack.registers), 0);
        for (depth, activation) in stack.calls.iter().enumerate() {
            let (pc, base) = (activation.pc, activation.base.0);
            let frame = std::mem::replace(&mut low, base)..base;
            let known = std::mem::replace(&mut registers, Registers::of_caller(base));
            let Some(module) = self.at(pc) else { continue };
            let Some(symbols) = &module.symbols else { continue };
            let call = Call { address: module.offset(pc), bias: module.bias, base, registers: known };
            if depth == 0 && !is_exact && !symbols.frame_base(call.address).is_some_and(|cfa| cfa.fits(&call))
            {
                continue;
            }
            registers = symbols.caller_registers(&call, memory).unwrap_or(registers);
            if module.role_at(pc) == Role::Program {
                let own = |frame: &reports::Frame| {
                    let function = frame.qualified_function().filter(|_| !frame.is_library())?;
                    Some(Viewpoint { function, thread: thread.0 })
                };
                let functions: Vec<_> = self.name(pc).iter().map(own).collect();
                if functions.iter().any(Option::is_some) {
                    calls.push(OwnCall { pc, call, frame, functions });
                }
            }
        }
        calls
    }

    /// The best name for `address`, and the function that has it.
    fn search(
        &self,
        threads: &[Vec<OwnCall>],
        address: u64,
        sought: Sought,
        memory: &GuestMemory,
    ) -> Option<(symbols::Name, Viewpoint)> {
        let mut search = Search::new(address, sought, memory);
        let symbols = |own: &OwnCall| self.at(own.pc)?.symbols.as_ref();
        let scopes = |own: &'_ OwnCall| {
            let locals = symbols(own).map(|symbols| symbols.locals(&own.call, memory)).unwrap_or_default();
            let scopes = locals.into_iter().zip(own.functions.clone());
            scopes.filter_map(|(roots, function)| Some((roots, function?))).collect::<Vec<_>>()
        };
        // A local goes by its own name, not by that of a pointer to it.
        for own in threads.iter().flatten().filter(|own| own.frame.contains(&address)) {
            scopes(own).iter().for_each(|(roots, function)| search.look_in(roots, function));
        }
        for own in threads.iter().flat_map(|calls| calls.iter().take(MOST_CALLS)) {
            if search.is_over() {
                break;
            }
            scopes(own).iter().for_each(|(roots, function)| search.look_from(roots, function));
            if let Some((symbols, function)) =
                symbols(own).zip(own.functions.iter().flatten().next()).filter(|_| !search.is_over())
            {
                search.look_from(&symbols.globals(&own.call, memory), function);
            }
        }
        search.finish()
    }
}

/// In a cycle, the calls of functions that no other of its threads is in. Where two run `transfer(from, to)`, one's
/// `from` is the other's `to`, and a caller's names are clearer. For any other finding, none.
fn unshared_calls(finding: &Finding, threads: &[Vec<OwnCall>]) -> Vec<Vec<OwnCall>> {
    if !matches!(finding.kind, Kind::LockOrder | Kind::Deadlock) {
        return Vec::new();
    }
    let is_unshared = |viewpoint: &Viewpoint| {
        let others = finding.events.iter().filter(|event| event.thread.id != viewpoint.thread);
        others
            .flat_map(|event| &event.stack)
            .all(|frame| frame.qualified_function().as_ref() != Some(&viewpoint.function))
    };
    let unshared = |own: &OwnCall| OwnCall {
        functions: own.functions.iter().map(|function| function.clone().filter(is_unshared)).collect(),
        ..own.clone()
    };
    threads.iter().map(|calls| calls.iter().take(MOST_CALLS).map(unshared).collect()).collect()
}

fn locks_of(finding: &mut Finding) -> impl Iterator<Item = &mut Lock> {
    finding.events.iter_mut().flat_map(|event| {
        event.lock.iter_mut().chain(event.locks_held.iter_mut().flatten().map(|held| &mut held.lock))
    })
}

fn convert(name: symbols::Name, named_in: Option<Viewpoint>) -> Name {
    let nature = match name.nature {
        symbols::Nature::Plain => None,
        symbols::Nature::Volatile => Some(Nature::Volatile),
        symbols::Nature::BitFields => Some(Nature::BitFields),
        symbols::Nature::VirtualTable => Some(Nature::VirtualTable),
    };
    Name {
        expression: name.expression,
        named_in,
        owner: name.is_owner,
        nature,
        lock_beside: name.lock_beside,
    }
}
