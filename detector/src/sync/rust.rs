//! The `Mutex` and `RwLock` of Rust's `std`, which are a futex word and inlined instructions.
//!
//! Invariant: code only shows that a word is a lock. What happens to the lock is read from how the word
//! changes, because the compiler merges unlocks into instructions that belong to no function.
//! Gives up: stripped programs, and threads that run at once. The word is then an ordinary atomic.

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind};
use locks::{Attempt, Mode};
use race::Access;
use reports::LockKind;
use rustc_hash::FxHashMap;
use vm::{GuestAddr, Operand, StackId, memory, with_spare_descriptors, with_vector_state_saved};

use super::locking::Origin;
use super::{Awaited, Key, Lock, Object};
use crate::classify::Class;
use crate::event::Event;
use crate::lock;
use crate::modules::{Module, Modules};

/// The bits of a read-write lock's word that count its readers. All are set for a writer.
const READERS: u32 = (1 << 30) - 1;
/// How many instructions may lie between a failed attempt and the call that waits for the lock.
const SLOW_PATH: usize = 8;
/// How many calls may lie between an unoptimised atomic function and the lock's method.
const CALLERS: usize = 3;

/// What the code around an instruction says of its word.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Evidence {
    None,
    /// The instruction is in an atomic function that was not inlined.
    InCaller,
    Mutex,
    TryMutex,
    Rwlock,
    TryRwlock,
}

impl Evidence {
    /// `function` is demangled, in either of rustc's schemes.
    fn of(function: &str) -> Option<Self> {
        let path = function.trim_start_matches('<').strip_prefix("std::sys::")?;
        let (owner, method) = path.rsplit_once("::")?;
        match (owner.trim_end_matches('>').rsplit("::").next()?, method) {
            ("Mutex", "lock" | "lock_contended") => Some(Self::Mutex),
            ("Mutex", "try_lock") => Some(Self::TryMutex),
            ("RwLock", "read" | "write" | "read_contended" | "write_contended") => Some(Self::Rwlock),
            ("RwLock", "try_read" | "try_write") => Some(Self::TryRwlock),
            _ => None,
        }
    }

    fn kind(self) -> Option<LockKind> {
        match self {
            Self::Mutex | Self::TryMutex => Some(LockKind::Mutex),
            Self::Rwlock | Self::TryRwlock => Some(LockKind::Rwlock),
            Self::None | Self::InCaller => None,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Operation {
    Exchange = 1,
    CompareExchange,
    Add,
}

/// An instruction that may change a lock's word. It travels in the high half of its access's tag.
#[derive(Clone, Copy)]
pub(crate) struct WordChange {
    operation: Operation,
    /// The number of the register that holds the new value or the addend.
    source: u8,
    evidence: Evidence,
}

impl WordChange {
    pub fn tag(self) -> u32 {
        (self.operation as u32 | u32::from(self.source) << 2 | (self.evidence as u32) << 6) << 16
    }

    #[inline]
    pub fn from_tag(tag: u32) -> Option<Self> {
        use {Evidence::*, Operation::*};
        let bits = (tag >> 16) as usize;
        Some(Self {
            operation: *[Exchange, CompareExchange, Add].get((bits % 4).checked_sub(1)?)?,
            source: (bits >> 2) as u8 % 16,
            evidence: *[None, InCaller, Mutex, TryMutex, Rwlock, TryRwlock].get(bits >> 6)?,
        })
    }
}

#[derive(Default)]
pub(crate) struct RustCode {
    /// Whether the module with this path has any Rust in it.
    modules: FxHashMap<String, bool>,
    callers: FxHashMap<StackId, Evidence>,
}

impl RustCode {
    pub fn is_in(&mut self, module: &Module) -> bool {
        let is_rust = |name: &str| name.starts_with("_RNv") || name.starts_with("_ZN4core3ptr");
        let mut functions = module.symbols.iter().flat_map(|symbols| symbols.functions());
        *self
            .modules
            .entry(module.path.clone())
            .or_insert_with(|| functions.any(|function| is_rust(function.name)))
    }

    pub fn word_change(&mut self, modules: &Modules, operand: &Operand) -> Option<WordChange> {
        let instruction = operand.code.first().filter(|_| operand.locked && operand.size == 4)?;
        let operation = match instruction.mnemonic() {
            Mnemonic::Xchg => Operation::Exchange,
            Mnemonic::Cmpxchg => Operation::CompareExchange,
            Mnemonic::Xadd => Operation::Add,
            _ => return None,
        };
        let pc = GuestAddr(instruction.ip());
        let module = modules.at(pc)?;
        if !self.is_in(module) {
            return None;
        }
        let evidence = match evidence_at(modules, pc) {
            _ if operation != Operation::CompareExchange => Evidence::None,
            Evidence::None => call_after_failure(instruction)
                .map(|callee| evidence_at(modules, callee))
                .filter(|evidence| matches!(evidence, Evidence::Mutex | Evidence::Rwlock))
                .unwrap_or(Evidence::None),
            evidence => evidence,
        };
        let source = instruction.op1_register().full_register().number() as u8;
        Some(WordChange { operation, source, evidence })
    }
}

fn evidence_at(modules: &Modules, pc: GuestAddr) -> Evidence {
    let frames = modules.at(pc).and_then(|module| Some(module.symbols.as_ref()?.frames(module.offset(pc))));
    let names: Vec<String> = frames.into_iter().flatten().filter_map(|frame| frame.function).collect();
    let is_atomic = names.last().is_some_and(|name| name.contains("core::sync::atomic::"));
    let otherwise = if is_atomic { Evidence::InCaller } else { Evidence::None };
    names.iter().find_map(|name| Evidence::of(name)).unwrap_or(otherwise)
}

/// The function that is called first when a compare-and-exchange fails. With no debug information, a
/// lock still shows by calling `lock_contended` or the like.
fn call_after_failure(attempt: &Instruction) -> Option<GuestAddr> {
    let (mut pc, mut failed) = (attempt.next_ip(), false);
    for _ in 0..SLOW_PATH {
        let mut bytes = [0; 15];
        let length = memory::read_prefix(GuestAddr(pc), &mut bytes);
        let next = Decoder::with_ip(64, &bytes[..length], pc, DecoderOptions::NONE).decode();
        pc = next.next_ip();
        match (next.flow_control(), failed) {
            (FlowControl::Next, _) if failed || next.rflags_modified() == 0 => {}
            (FlowControl::ConditionalBranch, false) if next.mnemonic() == Mnemonic::Je => failed = true,
            (FlowControl::ConditionalBranch, false) if next.mnemonic() == Mnemonic::Jne => {
                (pc, failed) = (next.near_branch64(), true);
            }
            (FlowControl::Call, true) => return Some(GuestAddr(next.near_branch64())),
            (FlowControl::IndirectCall, true)
                if next.op0_kind() == OpKind::Memory && next.is_ip_rel_memory_operand() =>
            {
                return memory::read_u64(GuestAddr(next.ip_rel_memory_address())).ok().map(GuestAddr);
            }
            _ => return None,
        }
    }
    None
}

impl Event<'_, '_> {
    #[inline(never)]
    pub fn change_word(&mut self, access: Access, change: WordChange) {
        let evidence =
            if change.evidence == Evidence::InCaller { self.callers_evidence() } else { change.evidence };
        let key = Key::Native(access.address);
        let Some(kind) = self.rust_lock_kind(key, evidence.kind()) else {
            return self.atomic(access, Class::Locked);
        };
        let Ok(old) = memory::read_u32(GuestAddr(access.address)) else { return };
        let operand = self.guest.register(change.source) as u32;
        let new = match change.operation {
            Operation::CompareExchange if self.guest.register(0) as u32 != old => old,
            Operation::CompareExchange | Operation::Exchange => operand,
            Operation::Add => old.wrapping_add(operand),
        };
        let owners = |word: u32| match kind {
            LockKind::Mutex if word != 0 => READERS,
            _ => word & READERS,
        };
        // Of the instructions that take a lock, only the exchange in `lock_contended` has no evidence.
        let waits =
            matches!(evidence, Evidence::Mutex | Evidence::Rwlock) || change.operation == Operation::Exchange;
        let attempt = if waits { Attempt::Blocking } else { Attempt::Try };
        match (owners(old), owners(new)) {
            (before, after) if before == after => {}
            (_, READERS) => self.locked(key, kind, Mode::Exclusive, attempt),
            (before, after) if after > before => self.locked(key, kind, Mode::Shared, attempt),
            (before, after) => {
                self.let_go(key, kind);
                // `RwLockWriteGuard::downgrade`.
                if before == READERS && after != 0 {
                    self.locked(key, kind, Mode::Shared, Attempt::Try);
                }
            }
        }
    }

    /// The kind of lock that the word is known to be, or becomes if one is `shown`.
    fn rust_lock_kind(&mut self, key: Key, shown: Option<LockKind>) -> Option<LockKind> {
        let mut displaced = None;
        let kind = self.with_object(key, |event, object| match object {
            Some(Object::Lock(lock)) if lock.origin == Origin::Rust => Some(lock.kind),
            _ => {
                let mut made = Lock { origin: Origin::Rust, ..event.new_lock(key, shown?) };
                if let Some(Object::Atomic(atomic)) = object {
                    made.written.join(&atomic.clock);
                }
                displaced = object.replace(Object::Lock(made));
                shown
            }
        });
        displaced.into_iter().for_each(|object| self.object_died(object));
        kind.flatten()
    }

    fn callers_evidence(&mut self) -> Evidence {
        let (detector, stack) = (self.detector, self.guest.stack());
        if let Some(&known) = lock(&detector.rust_code).callers.get(&stack) {
            return known;
        }
        let evidence = with_vector_state_saved(|| {
            with_spare_descriptors(|| {
                let modules = lock(&detector.modules);
                let callers = self.guest.frames_of(stack).skip(1).take(CALLERS);
                let mut found = callers.map(|frame| evidence_at(&modules, frame.pc));
                found.find(|&evidence| evidence != Evidence::InCaller).unwrap_or(Evidence::None)
            })
        });
        lock(&detector.rust_code).callers.insert(stack, evidence);
        evidence
    }

    /// The lock that a sleep on `word` waits for. Writers sleep on the word after the lock's own.
    pub(super) fn awaited_rust_lock(&mut self, word: u64) -> Option<Awaited> {
        let mut awaited = None;
        let (detector, nearby) = (self.detector, word.saturating_sub(4)..word.saturating_add(1));
        detector.objects.each(&detector.races, nearby, |address, object| {
            let Object::Lock(Lock { origin: Origin::Rust, kind, .. }) = *object else { return };
            let mode = match (kind, address == word) {
                (LockKind::Rwlock, true) => Mode::Shared,
                (LockKind::Rwlock, false) | (_, true) => Mode::Exclusive,
                _ => return,
            };
            awaited = Some(Awaited::Lock(Key::Native(address), kind, mode));
        });
        awaited
    }
}
