//! Stacks, threads, memory and locks, as a programmer would name them.

mod debuginfod;
mod variables;

use locks::{Hold, Mode};
use reports::{Frame, HeldLock, Lock, LockKind, LockMode, Memory, Stack, Thread};
use symbols::Sought;
use vm::{GuestAddr, StackFrame, StackId, ThreadId};

pub(crate) use debuginfod::Debuginfod;

use super::Step;
use crate::calls::hidden_state_at;
use crate::event::Event;
use crate::lock;
use crate::modules::{Module, Modules, Role};
use crate::sync::{Key, Object};

const DEEPEST_STACK: usize = 256;
const MOST_LOCKS_SHOWN: usize = 32;

impl Modules {
    fn name(&mut self, pc: GuestAddr) -> &[Frame] {
        if !self.frames.contains_key(&pc) {
            let frames = self.look_up(pc);
            self.frames.insert(pc, frames);
        }
        &self.frames[&pc]
    }

    fn look_up(&self, pc: GuestAddr) -> Vec<Frame> {
        let Some(module) = self.at(pc) else { return vec![Frame { offset: pc.0, ..Frame::default() }] };
        let (offset, runtime) = (module.offset(pc), module.role_at(pc) != Role::Program);
        let bare = Frame { module: Some(module.path.clone()), offset, runtime, ..Frame::default() };
        let found = module.symbols.as_ref().map(|symbols| symbols.frames(offset)).unwrap_or_default();
        let named = found.into_iter().map(|frame| {
            let symbols::Frame { function, scope, mangled, file, line, column, inlined } = frame;
            let file = file.map(|path| reports::text_from_bytes(path.as_os_str().as_encoded_bytes()));
            Frame { function, scope, mangled, file, line, column, inlined, ..bare.clone() }
        });
        let mut frames: Vec<_> = named.collect();
        match frames.last_mut() {
            Some(outer) if runtime => outer.function = public_name(module, offset).or(outer.function.take()),
            Some(_) => {}
            None => frames.push(bare),
        }
        frames
    }

    fn name_all(&mut self, frames: impl Iterator<Item = StackFrame>) -> Stack {
        let mut stack = Stack::new();
        for frame in frames.take(DEEPEST_STACK) {
            match self.hooked_name(frame.pc).filter(|_| frame.is_hook) {
                // The program called `memcpy`, not whichever variant the loader chose.
                Some(name) => stack.extend(self.at(frame.pc).map(|module| Frame {
                    function: Some(symbols::demangle(name)),
                    mangled: Some(name.to_owned()),
                    module: Some(module.path.clone()),
                    offset: module.offset(frame.pc),
                    runtime: true,
                    ..Frame::default()
                })),
                None => stack.extend_from_slice(self.name(frame.pc)),
            }
        }
        stack
    }
}

/// What a program calls the C library's function at `offset`: `fputs`, where debug information has `_IO_fputs`.
fn public_name(module: &Module, offset: u64) -> Option<String> {
    let aliases = module.symbols.as_ref()?.functions().filter(|function| {
        offset.wrapping_sub(function.address) < function.size
            && !function.local
            && !function.name.starts_with('_')
    });
    aliases.map(|function| function.name).min_by_key(|name| name.len()).map(str::to_owned)
}

pub(super) fn lock_mode(mode: Mode) -> LockMode {
    if mode == Mode::Shared { LockMode::Shared } else { LockMode::Exclusive }
}

impl Event<'_, '_> {
    pub fn present_stack(&mut self) -> Stack {
        lock(&self.detector.modules).name_all(self.guest.backtrace())
    }

    pub(super) fn stack_named(&self, stack: StackId) -> Stack {
        lock(&self.detector.modules).name_all(self.guest.frames_of(stack))
    }

    pub(super) fn thread_named(&self, id: ThreadId) -> Thread {
        let found = lock(&self.detector.threads)
            .record(id)
            .map(|record| (record.name.clone(), record.start, record.created));
        let (name, start, created) = found.unwrap_or_default();
        let start_function = match start {
            Some(start) => {
                let mut modules = lock(&self.detector.modules);
                modules
                    .name(start)
                    .last()
                    .filter(|frame| !frame.is_library())
                    .and_then(Frame::qualified_function)
            }
            None => (id == ThreadId(1)).then(|| "main".to_owned()),
        };
        let creation_stack = created.map(|(_, stack)| self.stack_named(stack)).unwrap_or_default();
        Thread {
            id: id.0,
            name,
            start_function,
            creator: created.map(|(stamp, _)| stamp.thread.0),
            creation_stack,
        }
    }

    pub(super) fn step_named(&self, step: Step) -> reports::Event {
        self.fetch_debug_files(self.guest.frames_of(step.stack));
        reports::Event::new(step.what, self.thread_named(step.thread), self.stack_named(step.stack))
    }

    /// What this thread is doing now, with its whole stack and its locks.
    pub(super) fn present(&mut self, what: reports::What) -> reports::Event {
        let stack = self.guest.stack();
        self.fetch_debug_files(self.guest.frames_of(stack));
        let held: Vec<Hold> = self.thread.held.iter().collect();
        reports::Event::new(what, self.thread_named(self.thread.id), self.present_stack())
            .holding(self.holds_named(&held))
    }

    pub(super) fn holds_named(&mut self, holds: &[Hold]) -> Vec<HeldLock> {
        let shown = holds.iter().take(MOST_LOCKS_SHOWN);
        shown
            .map(|hold| HeldLock {
                lock: self.hold_named(hold),
                stack: self.stack_named(StackId(hold.site.0)),
            })
            .collect()
    }

    pub(super) fn hold_named(&mut self, hold: &Hold) -> Lock {
        let kind =
            [Key::Native(hold.address), Key::AnnotatedLock(hold.address)].into_iter().find_map(|key| {
                self.with_object(key, |_, object| match object {
                    Some(Object::Lock(lock)) if lock.id == hold.lock => Some(lock.kind),
                    _ => None,
                })?
            });
        self.lock_named(hold.address, kind.unwrap_or(LockKind::Mutex)).with_mode(lock_mode(hold.mode))
    }

    pub(super) fn lock_named(&self, address: u64, kind: LockKind) -> Lock {
        Lock::new(kind, address, self.global_named(address, Sought::Lock).map(|name| name.expression))
    }

    fn global_named(&self, address: u64, sought: Sought) -> Option<symbols::Name> {
        let mut modules = lock(&self.detector.modules);
        let module = modules.loaded_at(GuestAddr(address))?;
        Some(module.symbols.as_ref()?.variable_with(module.offset(GuestAddr(address)), sought)?.part)
    }

    pub(super) fn memory_named(&self, address: u64) -> Memory {
        if let Some(function) = hidden_state_at(address) {
            return Memory::LibraryState { function: function.to_owned() };
        }
        if let Some((module, Some(variable))) = lock(&self.detector.modules).variable(GuestAddr(address)) {
            let offset = if variable.part.expression == variable.name { variable.offset } else { 0 };
            return Memory::Global {
                name: variable.part.expression,
                offset,
                module: Some(module.path.clone()),
            };
        }
        let owner = lock(&self.detector.threads).live.iter().find_map(|(&id, place)| {
            let on_stack = place.stack.contains(&address);
            (on_stack || place.thread_local().contains(&address)).then_some((id, on_stack))
        });
        match (owner, self.detector.block_at(address).or_else(|| self.detector.freed_block_at(address))) {
            (Some((id, true)), _) => Memory::Stack { thread: self.thread_named(id), name: None },
            (_, Some((start, block))) => Memory::Heap {
                address: start,
                size: block.size,
                offset: address - start,
                thread: Some(self.thread_named(block.thread)),
                stack: self.stack_named(block.stack),
            },
            (Some((id, false)), _) => Memory::ThreadLocal { thread: self.thread_named(id), name: None },
            (None, None) => Memory::Unknown,
        }
    }
}
