//! Findings as plain data.
//!
//! Invariant: these types are the JSON format, and saved findings stay readable for ever. Fields and
//! variants may be added, but never renamed or given a new meaning; a new field needs a default,
//! and a variant from a later version reads as `Unknown`.

use serde::{Deserialize, Serialize};

use crate::frame::outermost_own_function;
use crate::json::fitted;
use crate::{CauseId, Misuse, Name, Stack, Viewpoint};

/// One error in the program. The detector says what happened; [`crate::Reporter::report`] fills in `id`,
/// `pid` and `process`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Finding {
    pub kind: Kind,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub misuse: Option<Misuse>,
    pub id: CauseId,
    pub pid: u32,
    pub process: Process,
    /// The seed of the random schedule that shows this finding again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seed: Option<u64>,
    /// The baseline holds this cause, so it fails no run.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub baseline: bool,
    /// In the order that each constructor gives.
    #[serde(deserialize_with = "fitted")]
    pub events: Vec<Event>,
    #[serde(skip_serializing_if = "Memory::is_unknown")]
    pub memory: Memory,
    /// What the source calls the memory.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<Name>,
    /// Further facts, each a sentence without its full stop.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
}

impl Finding {
    pub fn new(kind: Kind, events: Vec<Event>) -> Self {
        Self { kind, events, ..Self::default() }
    }

    pub fn data_race(later: Event, earlier: Event, memory: Memory) -> Self {
        Self::new(Kind::DataRace, vec![later, earlier]).with_memory(memory)
    }

    /// An access and a `free`, in the order later, earlier. Either may be the `free`.
    pub fn use_after_free(later: Event, earlier: Event, memory: Memory) -> Self {
        Self::new(Kind::UseAfterFree, vec![later, earlier]).with_memory(memory)
    }

    /// A cycle. Each edge is the acquisition of the lock that was held, then that of the next lock.
    pub fn lock_order(edges: impl IntoIterator<Item = (Event, Event)>) -> Self {
        Self::new(Kind::LockOrder, edges.into_iter().flat_map(|(held, acquired)| [held, acquired]).collect())
    }

    /// What each stuck thread waits for. The acquisitions that block them may be events too.
    pub fn deadlock(events: Vec<Event>) -> Self {
        Self::new(Kind::Deadlock, events)
    }

    /// The offending call, then any earlier events that explain it.
    pub fn misuse(class: Misuse, events: Vec<Event>) -> Self {
        Self { misuse: Some(class), ..Self::new(Kind::Misuse, events) }
    }

    pub fn with_memory(self, memory: Memory) -> Self {
        Self { memory, ..self }
    }

    pub fn with_note(mut self, note: impl Into<String>) -> Self {
        self.notes.push(note.into());
        self
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    DataRace,
    UseAfterFree,
    LockOrder,
    Deadlock,
    Misuse,
    #[default]
    #[serde(other)]
    Unknown,
}

impl Kind {
    /// The name in JSON. Identifiers are derived from it.
    pub fn name(self) -> &'static str {
        match self {
            Self::DataRace => "data-race",
            Self::UseAfterFree => "use-after-free",
            Self::LockOrder => "lock-order",
            Self::Deadlock => "deadlock",
            Self::Misuse => "misuse",
            Self::Unknown => "unknown",
        }
    }
}

/// How a process was started.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Process {
    pub command: Vec<String>,
    pub folder: String,
}

/// One thing that one thread did.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Event {
    pub what: What,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub size: Option<u64>,
    pub thread: Thread,
    /// Empty if the stack was lost.
    #[serde(deserialize_with = "fitted")]
    pub stack: Stack,
    /// `None` when the locks are not known, which differs from holding none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub locks_held: Option<Vec<HeldLock>>,
    /// The lock, or other synchronisation object, that the event acts on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lock: Option<Lock>,
}

impl Event {
    /// A thread with no start function gets one from the stack. C++ and Rust start every thread in one
    /// function of their library's, which would tell no two apart.
    pub fn new(what: What, mut thread: Thread, stack: Stack) -> Self {
        if thread.start_function.is_none() {
            thread.start_function = outermost_own_function(&stack);
        }
        Self { what, thread, stack, ..Self::default() }
    }

    /// The bytes that the event touches.
    pub fn at(self, address: u64, size: u64) -> Self {
        Self { address: Some(address), size: Some(size), ..self }
    }

    pub fn on(self, lock: Lock) -> Self {
        Self { lock: Some(lock), ..self }
    }

    pub fn holding(self, locks: Vec<HeldLock>) -> Self {
        Self { locks_held: Some(locks), ..self }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum What {
    Read,
    Write,
    AtomicRead,
    AtomicWrite,
    Free,
    /// Acquired a lock.
    Lock,
    Unlock,
    /// Blocked on a lock, condition variable, barrier, semaphore or futex.
    Wait,
    /// Signalled a condition variable or posted a semaphore.
    Signal,
    Init,
    Destroy,
    Join,
    Exit,
    /// Any other call.
    Call,
    /// In a snapshot, waits for nothing.
    Run,
    #[default]
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Thread {
    /// The main thread is 1, and the others count up in order of creation.
    pub id: u32,
    /// Written as `null` when absent, since scripts may rely on the field.
    pub name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start_function: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub creator: Option<u32>,
    #[serde(skip_serializing_if = "Vec::is_empty", deserialize_with = "fitted")]
    pub creation_stack: Stack,
}

impl Thread {
    pub fn new(id: u32) -> Self {
        Self { id, ..Self::default() }
    }
}

/// A lock or another synchronisation object.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Lock {
    pub kind: LockKind,
    pub address: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// Where `name` has its meaning, unless that is a global's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub named_in: Option<Viewpoint>,
    /// How it is held or wanted.
    pub mode: LockMode,
}

impl Lock {
    pub fn new(kind: LockKind, address: u64, name: Option<String>) -> Self {
        Self { kind, address, name, named_in: None, mode: LockMode::Exclusive }
    }

    pub fn with_mode(self, mode: LockMode) -> Self {
        Self { mode, ..self }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum LockKind {
    Mutex,
    Rwlock,
    Spinlock,
    Condition,
    Barrier,
    Semaphore,
    Futex,
    #[default]
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum LockMode {
    #[default]
    Exclusive,
    Shared,
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct HeldLock {
    #[serde(flatten)]
    pub lock: Lock,
    /// Where it was acquired.
    #[serde(deserialize_with = "fitted")]
    pub stack: Stack,
}

/// What the bytes of a finding belong to. Each `offset` is from the start of the variable or block.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Memory {
    Global {
        /// As a programmer would write it, such as `cache.entries[3].hits`.
        name: String,
        /// Zero when `name` already leads to the bytes.
        #[serde(default)]
        offset: u64,
        module: Option<String>,
    },
    Heap {
        address: u64,
        size: u64,
        offset: u64,
        /// Who allocated the block, and where.
        thread: Option<Thread>,
        #[serde(default)]
        stack: Stack,
    },
    Stack {
        thread: Thread,
        name: Option<String>,
    },
    ThreadLocal {
        thread: Thread,
        name: Option<String>,
    },
    /// The hidden state of a C library function that is not thread-safe, such as `strtok`.
    LibraryState {
        function: String,
    },
    #[default]
    #[serde(other)]
    Unknown,
}

impl Memory {
    pub fn is_unknown(&self) -> bool {
        matches!(self, Self::Unknown)
    }
}

/// The death of the program by a signal. It is not a finding: the signal decides the exit status.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Crash {
    /// Such as `SIGSEGV`.
    pub signal: String,
    /// The address that faulted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<u64>,
    pub pid: u32,
    pub process: Process,
    pub thread: Thread,
    pub stack: Stack,
}

impl Crash {
    pub fn new(signal: impl Into<String>, address: Option<u64>, thread: Thread, stack: Stack) -> Self {
        Self { signal: signal.into(), address, thread, stack, ..Self::default() }
    }
}
