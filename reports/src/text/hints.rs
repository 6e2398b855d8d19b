//! Advice, where a finding itself makes it plain.
//!
//! Invariant: a hint rests on the saved finding alone, and only the most telling one is given.

use super::wording::{abridged, lock_without_mode};
use crate::{Event, Finding, HeldLock, Kind, LockMode, Memory, Nature, What};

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
        (Kind::DataRace, [later, earlier, ..]) => {
            let sides = [later, earlier];
            of_memory(finding).or_else(|| of_locks(finding, sides)).or_else(|| of_accesses(finding, sides))
        }
        _ => None,
    }
}

/// Where the two sides seem to touch different things, or nothing at all.
fn of_memory(finding: &Finding) -> Option<String> {
    if let Memory::LibraryState { function } = &finding.memory {
        return Some(format!(
            "use a reentrant form of `{function}`, or hold one lock around every call and the use of its result"
        ));
    }
    Some(match finding.name.as_ref()?.nature? {
        Nature::BitFields => "writing a bit-field rewrites its neighbours; guard them all with one lock, or make them whole fields",
        Nature::VirtualTable => "constructors and destructors rewrite the pointer to the virtual table; start the thread after \
            the object is complete, and stop it before the base class's destructor",
        Nature::Volatile | Nature::Unknown => return None,
    }.to_owned())
}

fn of_locks(finding: &Finding, sides @ [later, earlier]: [&Event; 2]) -> Option<String> {
    let (a, b) = (later.locks_held.as_deref()?, earlier.locks_held.as_deref()?);
    if let Some(common) = a.iter().find(|held| b.iter().any(|other| other.lock.address == held.lock.address))
    {
        let writer = sides.into_iter().find(|side| matches!(side.what, What::Write | What::AtomicWrite))?;
        return (common.lock.mode == LockMode::Shared).then(|| {
            format!(
                "thread {} writes while it holds {} only for reading; lock it for writing",
                writer.thread.id,
                lock_without_mode(&common.lock)
            )
        });
    }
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
