//! Advice, where a finding itself makes it plain.
//!
//! Invariant: a hint rests on the saved finding alone, and only the most telling one is given.

use super::wording::{abridged, is_relock, lock_name, lock_without_mode};
use crate::{Event, Finding, HeldLock, Kind, LockKind, LockMode, Memory, Nature, What};

/// The starts of the names of functions with hidden state that have no `_r` form, or none that is rid of it.
const NEVER_REENTRANT: &[&str] = &[
    "getopt",
    "__posix_getopt",
    "getpass",
    "l64a",
    "getpwent",
    "getgrent",
    "getenv",
    "setenv",
    "putenv",
    "unsetenv",
    "clearenv",
];

pub(crate) fn hint(finding: &Finding) -> Option<String> {
    match (finding.kind, finding.events.as_slice()) {
        (Kind::LockOrder, _) => {
            Some("these threads can deadlock; take the locks in one order everywhere".to_owned())
        }
        (Kind::DataRace | Kind::UseAfterFree, [later, earlier, ..])
            if later.what == What::Free && earlier.what != What::Free =>
        {
            Some(format!(
                "nothing makes thread {} wait for thread {} to finish with the block before freeing it",
                later.thread.id, earlier.thread.id
            ))
        }
        (Kind::Deadlock, _) => of_deadlock(finding),
        (Kind::DataRace, [later, earlier, ..]) => {
            let sides = [later, earlier];
            of_memory(finding, sides)
                .or_else(|| of_locks(finding, sides))
                .or_else(|| of_accesses(finding, sides))
        }
        _ => None,
    }
}

fn of_deadlock(finding: &Finding) -> Option<String> {
    let mut waits = finding.events.iter().filter(|event| event.what == What::Wait);
    if let Some(wait) = waits.clone().find(|wait| is_relock(finding, wait)) {
        let (lock, thread) = (lock_name(wait), wait.thread.id);
        return Some(format!(
            "thread {thread} waits for itself; unlock {lock} first, or call code that expects it to be held"
        ));
    }
    // The thread that would have ended the other waits may be the one that a lock keeps out.
    if finding.events.iter().any(|event| event.what == What::Lock) {
        return None;
    }
    waits.find_map(|wait| {
        let object = lock_name(wait);
        Some(match wait.lock.as_ref()?.kind {
            LockKind::Condition => format!(
                "no thread is left to signal {object}, and a signal from before the wait is lost; \
                 wait in a loop that tests a variable, and signal whenever that changes"
            ),
            LockKind::Semaphore => {
                format!("no thread is left to post {object}; it has more waits than posts")
            }
            LockKind::Barrier => format!("fewer threads reach {object} than it was initialised for"),
            _ => return None,
        })
    })
}

fn of_hidden_state(sides: [&Event; 2]) -> String {
    let called = sides.map(|side| side.stack.first().and_then(|frame| frame.function.as_deref()));
    let reentrant = |name: &&str| !NEVER_REENTRANT.iter().any(|start| name.starts_with(start));
    let mut forms: Vec<_> =
        called.into_iter().flatten().filter(reentrant).map(|name| format!("`{name}_r`")).collect();
    forms.dedup();
    let lock = "hold one lock around every call and the use of its result";
    if forms.is_empty() { lock.to_owned() } else { format!("use {}, or {lock}", forms.join(" and ")) }
}

/// Where the two sides seem to touch different things, or nothing at all.
fn of_memory(finding: &Finding, sides: [&Event; 2]) -> Option<String> {
    if let Memory::LibraryState { .. } = &finding.memory {
        return Some(of_hidden_state(sides));
    }
    Some(match finding.name.as_ref()?.nature? {
        Nature::BitFields => {
            let cure = of_read_lock(sides);
            let cure = cure.as_deref().unwrap_or("guard them all with one lock");
            return Some(format!("writing a bit-field rewrites its neighbours; {cure}, or make them whole fields"));
        }
        Nature::VirtualTable => "constructors and destructors rewrite the pointer to the virtual table; start the thread after \
            the object is complete, and stop it before the base class's destructor",
        Nature::Volatile | Nature::Unknown => return None,
    }.to_owned())
}

fn common_lock([later, earlier]: [&Event; 2]) -> Option<&HeldLock> {
    let (a, b) = (later.locks_held.as_deref()?, earlier.locks_held.as_deref()?);
    a.iter().find(|held| b.iter().any(|other| other.lock.address == held.lock.address))
}

fn of_read_lock(sides: [&Event; 2]) -> Option<String> {
    let common = common_lock(sides).filter(|held| held.lock.mode == LockMode::Shared)?;
    let writer = sides.into_iter().find(|side| matches!(side.what, What::Write | What::AtomicWrite))?;
    Some(format!(
        "thread {} writes while it holds {} only for reading; lock it for writing",
        writer.thread.id,
        lock_without_mode(&common.lock)
    ))
}

fn of_locks(finding: &Finding, sides @ [later, earlier]: [&Event; 2]) -> Option<String> {
    if common_lock(sides).is_some() {
        return of_read_lock(sides);
    }
    let (a, b) = (later.locks_held.as_deref()?, earlier.locks_held.as_deref()?);
    let listed = |locks: &[HeldLock]| {
        abridged(locks.iter().map(|held| lock_without_mode(&held.lock)).collect()).join(" and ")
    };
    let beside = finding.name.as_ref().and_then(|name| name.lock_beside.as_ref());
    let (holder, locks, other) = match (a, b) {
        ([], []) => return None,
        (locks, []) => (later, locks, earlier),
        ([], locks) => (earlier, locks, later),
        _ => {
            let [first, second] = sides.map(|side| side.thread.id);
            return Some(format!(
                "thread {first} holds {} but thread {second} holds {}; guard both accesses with the same lock",
                listed(a),
                listed(b)
            ));
        }
    };
    let own = locks.iter().find(|held| beside.is_some() && held.lock.name.as_ref() == beside);
    let guard = listed(own.map_or(locks, std::slice::from_ref));
    Some(format!(
        "elsewhere this is guarded by {guard}: thread {} holds {}, but thread {} holds no lock",
        holder.thread.id,
        if own.is_some() || locks.len() == 1 { "it" } else { "them" },
        other.thread.id
    ))
}

fn of_accesses(finding: &Finding, sides: [&Event; 2]) -> Option<String> {
    if let Some(atomic) = sides.iter().find(|side| matches!(side.what, What::AtomicRead | What::AtomicWrite))
    {
        return Some(format!(
            "only the access by thread {} is atomic; the other must be too",
            atomic.thread.id
        ));
    }
    let name = finding.name.as_ref()?;
    if name.nature == Some(Nature::Volatile) {
        return Some(format!(
            "`{}` is volatile, which neither makes it atomic nor orders other accesses; make it atomic",
            name.expression
        ));
    }
    let is_unlocked = sides.iter().all(|side| side.locks_held.as_ref().is_some_and(Vec::is_empty));
    let beside = name.lock_beside.as_ref().filter(|_| is_unlocked)?;
    Some(format!("the same structure has a lock, `{beside}`, which neither thread holds"))
}
