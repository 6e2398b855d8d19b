//! The `Mutex` and `RwLock` of Rust's `std`, which are a futex word and inlined instructions, and the slots
//! of its channels.
//!
//! Invariant: code only shows that a word is a lock. What happens to the lock is read from how the word
//! changes, because the compiler merges unlocks into instructions that belong to no function.
//! While threads take turns that change can be foreseen. When they run at once, a lock is let go before
//! the instruction and taken after it, as with the hooks of the C library's.
//! Gives up: stripped programs. The word is then an ordinary atomic.

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind};
use locks::{Attempt, Mode};
use race::{Access, Kind};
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
/// `std` has a copy of crossbeam's.
const CHANNELS: [&str; 2] = ["std::sync::mpmc::", "crossbeam_channel::flavors::"];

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
    /// It fills a slot of a channel, or empties one.
    Send,
    Receive,
}

impl Evidence {
    /// `function` is demangled, in either of rustc's schemes.
    fn of(function: &str) -> Option<Self> {
        let (owner, method) = function.trim_start_matches('<').rsplit_once("::")?;
        if CHANNELS.iter().any(|channels| owner.starts_with(channels)) {
            return match method {
                "write" => Some(Self::Send),
                "read" | "wait_write" => Some(Self::Receive),
                _ => None,
            };
        }
        match (owner.strip_prefix("std::sys::")?.trim_end_matches('>').rsplit("::").next()?, method) {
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
            Self::None | Self::InCaller | Self::Send | Self::Receive => None,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Operation {
    Exchange = 1,
    CompareExchange,
    Add,
    /// Any atomic access to a word as wide as the state of a channel's slot.
    OnSlot,
}

/// An instruction that may change a lock's word or a channel's slot. It travels in the high half of its access's tag.
#[derive(Clone, Copy)]
pub(crate) struct WordChange {
    operation: Operation,
    /// The number of the register that holds the new value or the addend.
    source: u8,
    evidence: Evidence,
}

impl WordChange {
    pub fn tag(self) -> u32 {
        (self.operation as u32 | u32::from(self.source) << 3 | (self.evidence as u32) << 7) << 16
    }

    #[inline]
    pub fn from_tag(tag: u32) -> Option<Self> {
        use {Evidence::*, Operation::*};
        let bits = (tag >> 16) as usize;
        Some(Self {
            operation: *[Exchange, CompareExchange, Add, OnSlot].get((bits % 8).checked_sub(1)?)?,
            source: (bits >> 3) as u8 % 16,
            evidence: *[None, InCaller, Mutex, TryMutex, Rwlock, TryRwlock, Send, Receive].get(bits >> 7)?,
        })
    }
}

/// An instruction that may take a lock, as it stood before it ran.
#[derive(Clone, Copy)]
pub(crate) struct Bid {
    word: u64,
    change: WordChange,
    operand: u32,
    expected: u32,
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

    /// Whether the instruction may take a lock.
    pub fn may_bid(&mut self, modules: &Modules, exchange: &Instruction) -> bool {
        exchange.memory_size().size() == 4
            && modules.at(GuestAddr(exchange.ip())).is_some_and(|module| self.is_in(module))
    }

    pub fn word_change(&mut self, modules: &Modules, operand: &Operand) -> Option<WordChange> {
        let instruction = operand.code.first()?;
        let operation = match instruction.mnemonic() {
            _ if operand.size == 8 => Operation::OnSlot,
            _ if operand.size != 4 || !operand.locked => return None,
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
            evidence @ (Evidence::InCaller | Evidence::Send | Evidence::Receive)
                if operation == Operation::OnSlot =>
            {
                return Some(WordChange { operation, source: 0, evidence });
            }
            _ if operation == Operation::OnSlot => return None,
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
    pub fn change_word(&mut self, access: Access, change: WordChange, class: Class) {
        if change.operation == Operation::OnSlot {
            return self.use_slot(access, change, class);
        }
        let (key, parallel) = (Key::Native(access.address), self.detector.parallel);
        let change = WordChange { evidence: self.evidence_for(change), ..change };
        let kind = self.rust_lock_kind(key, change.evidence.kind());
        if kind.is_none() {
            self.atomic(access, Class::Locked);
            if !parallel {
                return;
            }
        }
        let [operand, expected] = [change.source, 0].map(|number| self.guest.register(number) as u32);
        let bid = Bid { word: access.address, change, operand, expected };
        // No other thread can keep a holder from letting go, but any may be first to a free lock.
        let lets_go =
            change.operation == Operation::Add || change.operation == Operation::Exchange && operand == 0;
        self.thread.bid = (parallel && !lets_go).then_some(bid);
        // Another thread may have shown the word to be a lock meanwhile.
        if self.thread.bid.is_none()
            && let Some(kind) = kind.or_else(|| self.rust_lock_kind(key, None))
            && let Ok(old) = memory::read_u32(GuestAddr(access.address))
        {
            self.word_changed(bid, kind, old);
        }
    }

    /// The instruction has run, and left the word's old value in a register.
    pub fn settle_bid(&mut self) {
        if let Some(bid @ Bid { word, change, .. }) = self.thread.bid.take()
            && let Some(kind) = self.rust_lock_kind(Key::Native(word), None)
        {
            let old =
                self.guest.register(if change.operation == Operation::Exchange { change.source } else { 0 });
            self.word_changed(bid, kind, old as u32);
        }
    }

    fn use_slot(&mut self, access: Access, change: WordChange, class: Class) {
        if self.detector.order.is_in_use() {
            match (self.evidence_for(change), access.kind) {
                (Evidence::Send, Kind::Write) => self.send_message(access.address),
                (Evidence::Receive, kind) => self.receive_message(access.address, kind == Kind::Write),
                _ => {}
            }
        }
        self.instruction(access, class);
    }

    fn word_changed(&mut self, Bid { word, change, operand, expected }: Bid, kind: LockKind, old: u32) {
        let (key, evidence) = (Key::Native(word), change.evidence);
        let new = match change.operation {
            Operation::CompareExchange if expected != old => old,
            Operation::Add => old.wrapping_add(operand),
            _ => operand,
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

    fn evidence_for(&mut self, change: WordChange) -> Evidence {
        if change.evidence != Evidence::InCaller {
            return change.evidence;
        }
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
