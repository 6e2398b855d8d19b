//! The phrases that describe findings, shared by every format that people read.
//!
//! Invariant: phrases hold the program's text as it is. Each format escapes them in its own way.

use super::concise;
pub(crate) use super::hints::hint;
use crate::frame::{base_name, site};
use crate::{
    Crash, Event, Finding, Frame, Kind, Limit, Lock, LockKind, LockMode, Memory, Misuse, Nature, Thread,
    Viewpoint, What,
};

/// A headline names this many locks or threads, and counts the rest.
const LISTED: usize = 4;

impl Finding {
    /// One sentence that is enough to tell this finding from the others.
    pub fn headline(&self) -> String {
        let done = |event: &Event| format!("{}{}", noun(event.what), place(&event.stack));
        match (self.kind, self.events.as_slice()) {
            (Kind::DataRace, [later, earlier, ..]) => {
                let on = memory_name(self).map(|name| format!(" on {name}")).unwrap_or_default();
                format!("data race{on}: {}, earlier {}", done(later), done(earlier))
            }
            (Kind::UseAfterFree, [later, earlier, ..]) if later.what == What::Free => {
                let what = if earlier.what == What::Free { "double free" } else { "free of memory in use" };
                format!("{what}: {}, earlier {}", done(later), done(earlier))
            }
            (Kind::UseAfterFree, [later, earlier, ..]) => {
                let of = self.name.as_ref().and_then(|_| memory_name(self)).map(|name| format!(" of {name}"));
                format!(
                    "use after free{}: {}, freed{}",
                    of.unwrap_or_default(),
                    done(later),
                    place(&earlier.stack)
                )
            }
            (Kind::LockOrder, [first, second, ..]) => {
                let held = self.events.iter().step_by(2).map(lock_name).collect();
                let cycle = abridged(held).join(" -> ");
                format!("lock-order cycle {cycle} -> {}{}", lock_name(first), place(&second.stack))
            }
            (Kind::Deadlock, [first, ..]) => {
                let waits = self.events.iter().filter(|event| matches!(event.what, What::Wait | What::Join));
                let waits: Vec<_> = waits
                    .map(|event| format!("thread {} {}", event.thread.id, verb_in(self, event)))
                    .collect();
                if waits.is_empty() {
                    format!("deadlock{}", place(&first.stack))
                } else {
                    format!("deadlock: {}", abridged(waits).join(", "))
                }
            }
            (Kind::Misuse, events) => {
                let first = events.first();
                let name = first.and_then(|event| event.lock.as_ref()?.name.as_ref());
                let name = name.map(|name| format!(" (`{name}`)")).unwrap_or_default();
                let place = first.map(|event| place(&event.stack)).unwrap_or_default();
                format!("{}{name}{place}", self.misuse.unwrap_or(Misuse::Unknown).headline())
            }
            (kind, _) => kind_nouns(kind).0.to_owned(),
        }
    }
}

impl Crash {
    pub fn headline(&self) -> String {
        let at = self.address.map(|address| format!(" at address {address:#x}")).unwrap_or_default();
        format!("the program was killed by {}{at}{}", self.signal, place(&self.stack))
    }

    pub(crate) fn label(&self) -> String {
        format!("{} receives {}", thread_name(&self.thread), self.signal)
    }
}

pub(crate) fn abridged(mut items: Vec<String>) -> Vec<String> {
    if items.len() > LISTED + 1 {
        let rest = items.split_off(LISTED).len();
        items.push(format!("{rest} more"));
    }
    items
}

/// " in `add` (bank.c:12)", or as much of it as is known.
pub(crate) fn place(stack: &[Frame]) -> String {
    let Some(frame) = site(stack) else { return String::new() };
    let position = match (frame.position(), &frame.module) {
        (Some((file, line)), _) => format!("{}:{line}", base_name(file)),
        (None, Some(module)) => format!("{}+{:#x}", base_name(module), frame.offset),
        (None, None) => format!("{:#x}", frame.offset),
    };
    match frame.qualified_function() {
        Some(function) => format!(" in `{}` ({position})", concise::name(&function)),
        None => format!(" at {position}"),
    }
}

fn noun(what: What) -> &'static str {
    match what {
        What::Read => "read",
        What::Write => "write",
        What::AtomicRead => "atomic read",
        What::AtomicWrite => "atomic write",
        What::Free => "free",
        What::Lock => "lock",
        What::Unlock => "unlock",
        What::Wait => "wait",
        What::Signal => "signal",
        What::Init => "initialisation",
        What::Destroy => "destruction",
        What::Join => "join",
        What::Exit => "exit",
        What::Run => "run",
        What::Call | What::Unknown => "call",
    }
}

/// What the event's thread does, such as "writes 4 bytes".
pub(crate) fn verb(event: &Event) -> String {
    let bytes = event
        .size
        .filter(|&size| size > 0)
        .map_or("memory".to_owned(), |size| counted(size, "byte", "bytes"));
    let object = event.lock.as_ref().map_or("an object".to_owned(), lock_with_mode);
    match event.what {
        What::Read => format!("reads {bytes}"),
        What::Write => format!("writes {bytes}"),
        What::AtomicRead => format!("atomically reads {bytes}"),
        What::AtomicWrite => format!("atomically writes {bytes}"),
        What::Free => format!("frees {bytes}"),
        What::Lock => format!("locks {object}"),
        What::Unlock => format!("unlocks {object}"),
        What::Wait if event.lock.is_none() => "waits".to_owned(),
        What::Wait => format!("waits for {object}"),
        What::Signal => format!("signals {object}"),
        What::Init => format!("initialises {object}"),
        What::Destroy => format!("destroys {object}"),
        What::Join => "waits for a thread to end".to_owned(),
        What::Exit => "exits".to_owned(),
        What::Run => "runs".to_owned(),
        What::Call | What::Unknown if event.lock.is_none() => "makes a call".to_owned(),
        What::Call | What::Unknown => format!("uses {object}"),
    }
}

/// Whether the thread of a deadlock waits for a lock that it holds itself.
pub(super) fn is_relock(finding: &Finding, wait: &Event) -> bool {
    let address = |event: &Event| event.lock.as_ref().map(|lock| lock.address);
    let is_own_hold = |other: &Event| {
        other.what == What::Lock && other.thread.id == wait.thread.id && address(other) == address(wait)
    };
    finding.kind == Kind::Deadlock && wait.what == What::Wait && finding.events.iter().any(is_own_hold)
}

fn verb_in(finding: &Finding, event: &Event) -> String {
    verb(event) + if is_relock(finding, event) { ", which it already holds" } else { "" }
}

/// The sentence for one event, which says how it relates to the others.
pub(crate) fn event_label(finding: &Finding, index: usize) -> String {
    let event = &finding.events[index];
    let (thread, verb) = (thread_name(&event.thread), verb_in(finding, event));
    match finding.kind {
        Kind::DataRace | Kind::UseAfterFree if index == 1 => format!("earlier, {thread} {verb}"),
        Kind::LockOrder if index % 2 == 1 => {
            format!("{thread} {verb} while it holds {}", lock_name(&finding.events[index - 1]))
        }
        _ => format!("{thread} {verb}"),
    }
}

/// The same for an excerpt, where a side of a race also says what it holds.
pub(crate) fn excerpt_label(finding: &Finding, index: usize) -> String {
    let held = finding.events[index].locks_held.as_deref().filter(|_| finding.kind == Kind::DataRace);
    let names: Vec<_> = held.unwrap_or_default().iter().map(|held| lock_with_mode(&held.lock)).collect();
    let label = event_label(finding, index);
    if names.is_empty() { label } else { format!("{label}, holding {}", abridged(names).join(" and ")) }
}

pub(crate) fn thread_name(thread: &Thread) -> String {
    match &thread.name {
        Some(name) if !name.is_empty() => format!("thread {} \"{name}\"", thread.id),
        _ => format!("thread {}", thread.id),
    }
}

/// What the thread runs, and who created it.
pub(crate) fn origin(thread: &Thread) -> Option<String> {
    let runs = thread.start_function.as_deref().map(|function| format!("runs `{}`", concise::name(function)));
    let created = thread.creator.map(|creator| format!("was created by thread {creator}"));
    let facts = match (runs, created) {
        _ if thread.id == 1 => "is the main thread".to_owned(),
        (Some(runs), Some(created)) => format!("{runs} and {created}"),
        (Some(fact), None) | (None, Some(fact)) => fact,
        (None, None) if thread.creation_stack.is_empty() => return None,
        (None, None) => "was created at".to_owned(),
    };
    Some(format!("{} {facts}", thread_name(thread)))
}

pub(crate) fn lock_name(event: &Event) -> String {
    event.lock.as_ref().map_or("a lock".to_owned(), lock_without_mode)
}

pub(crate) fn lock_without_mode(lock: &Lock) -> String {
    let kind = match lock.kind {
        LockKind::Mutex => "mutex",
        LockKind::Rwlock => "read-write lock",
        LockKind::Spinlock => "spin lock",
        LockKind::Condition => "condition variable",
        LockKind::Barrier => "barrier",
        LockKind::Semaphore => "semaphore",
        LockKind::Futex => "futex",
        LockKind::Unknown => "lock",
    };
    lock.name.as_ref().map_or_else(|| format!("{kind} {:#x}", lock.address), |name| format!("`{name}`"))
}

pub(crate) fn lock_with_mode(lock: &Lock) -> String {
    lock_without_mode(lock) + if lock.mode == LockMode::Shared { " (for reading)" } else { "" }
}

fn memory_name(finding: &Finding) -> Option<String> {
    if let Some(name) = &finding.name {
        let part = match name.nature {
            _ if name.owner => "the contents of ",
            Some(Nature::VirtualTable) => "the virtual-table pointer of ",
            _ => "",
        };
        return Some(format!("{part}`{}`", name.expression));
    }
    Some(match &finding.memory {
        Memory::Global { name, .. }
        | Memory::Stack { name: Some(name), .. }
        | Memory::ThreadLocal { name: Some(name), .. } => format!("`{name}`"),
        Memory::Heap { .. } => "a heap block".to_owned(),
        Memory::Stack { thread, .. } => format!("the stack of thread {}", thread.id),
        Memory::ThreadLocal { thread, .. } => format!("the thread-local storage of thread {}", thread.id),
        Memory::LibraryState { function } => function.clone(),
        Memory::Unknown => return None,
    })
}

/// What follows "the memory is".
pub(crate) fn memory_description(finding: &Finding) -> Option<String> {
    let named = finding.name.as_ref().and_then(|name| Some((name, name.named_in.as_ref()?)));
    let Some((name, viewpoint)) = named else { return whereabouts(&finding.memory) };
    let (expression, call) = (&name.expression, call(viewpoint));
    let is_direct = !name.owner && !expression.contains(['*', '>']);
    let rest = match &finding.memory {
        Memory::Stack { thread, .. } if is_direct && thread.id == viewpoint.thread => {
            return Some(format!("`{expression}`, a local of {call}"));
        }
        Memory::Stack { thread, .. } => whereabouts(&Memory::Stack { thread: thread.clone(), name: None }),
        Memory::ThreadLocal { thread, .. } => {
            whereabouts(&Memory::ThreadLocal { thread: thread.clone(), name: None })
        }
        memory => whereabouts(memory),
    };
    let (through, rest) =
        (if name.owner { "reached through " } else { "" }, rest.map(|rest| format!(": {rest}")));
    Some(format!("{through}`{expression}`, as seen from {call}{}", rest.unwrap_or_default()))
}

fn whereabouts(memory: &Memory) -> Option<String> {
    let into = |offset: u64| match offset {
        0 => String::new(),
        _ => format!("{} into ", counted(offset, "byte", "bytes")),
    };
    let variable =
        |name: &Option<String>| name.as_ref().map(|name| format!("`{name}`, ")).unwrap_or_default();
    Some(match memory {
        Memory::Global { name, offset, module } => {
            let module =
                module.as_ref().map(|module| format!(" of {}", base_name(module))).unwrap_or_default();
            format!("{}the global variable `{name}`{module}", into(*offset))
        }
        Memory::Heap { size, offset, thread, .. } => {
            let start = if *offset == 0 { "at the start of ".to_owned() } else { into(*offset) };
            let by = thread.as_ref().map(|thread| format!(", allocated by {}", thread_name(thread)));
            format!("{start}a heap block of {}{}", counted(*size, "byte", "bytes"), by.unwrap_or_default())
        }
        Memory::Stack { thread, name } => {
            format!("{}on the stack of {}", variable(name), thread_name(thread))
        }
        Memory::ThreadLocal { thread, name } => {
            format!("{}in the thread-local storage of {}", variable(name), thread_name(thread))
        }
        Memory::LibraryState { function } => {
            format!("{function}, which the C library keeps in one place for all threads")
        }
        Memory::Unknown => return None,
    })
}

/// Whose variables the names of locks are, where the memory's description has not said so.
pub(crate) fn lock_viewpoints(finding: &Finding) -> Vec<String> {
    let said = finding.name.as_ref().and_then(|name| name.named_in.as_ref());
    let mut groups: Vec<(&Viewpoint, Vec<String>)> = Vec::new();
    for event in &finding.events {
        for lock in event.lock.iter().chain(event.locks_held.iter().flatten().map(|held| &held.lock)) {
            let Some(viewpoint) = lock.named_in.as_ref().filter(|&own| Some(own) != said) else { continue };
            let name = lock_without_mode(lock);
            match groups.iter_mut().find(|(known, _)| *known == viewpoint) {
                Some((_, names)) if names.contains(&name) => {}
                Some((_, names)) => names.push(name),
                None => groups.push((viewpoint, vec![name])),
            }
        }
    }
    let sentence = |(viewpoint, names): (_, Vec<_>)| {
        let verb = if names.len() == 1 { "is" } else { "are" };
        format!("{} {verb} as seen from {}", abridged(names).join(" and "), call(viewpoint))
    };
    groups.into_iter().map(sentence).collect()
}

fn call(viewpoint: &Viewpoint) -> String {
    format!("`{}` in thread {}", concise::name(&viewpoint.function), viewpoint.thread)
}

pub(crate) fn limit(limit: &Limit) -> String {
    match limit {
        Limit::HistoryReset { count } => {
            format!("history was reset {}; a race across a reset is missed", counted(*count, "time", "times"))
        }
        Limit::GuessedHandOffs { count } => {
            format!(
                "{} guessed in code without debug information",
                counted(*count, "hand-off was", "hand-offs were")
            )
        }
        Limit::RanNatively { path } => format!("ran natively: {path}"),
        Limit::UnknownSystemCall { number } => format!("unknown system call {number}"),
        Limit::Other { text } => text.clone(),
        Limit::Unknown => "a limit that this version of unsnarl does not know".to_owned(),
    }
}

/// The singular and the plural.
pub(crate) fn kind_nouns(kind: Kind) -> (&'static str, &'static str) {
    match kind {
        Kind::DataRace => ("data race", "data races"),
        Kind::UseAfterFree => ("use after free", "uses after free"),
        Kind::LockOrder => ("lock-order cycle", "lock-order cycles"),
        Kind::Deadlock => ("deadlock", "deadlocks"),
        Kind::Misuse => ("misuse", "misuses"),
        Kind::Unknown => ("other finding", "other findings"),
    }
}

pub(crate) fn counted(count: u64, one: &str, many: &str) -> String {
    format!("{count} {}", if count == 1 { one } else { many })
}
