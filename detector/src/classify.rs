//! Decides at translation what each access is: not worth checking, plain, atomic, or possibly atomic.
//!
//! On x86-64 an acquire load and a release store are plain moves. Debug information tells which they
//! are; without it there is only the shape of the code, and what else touches the location.

mod shapes;

use iced_x86::{Code, Instruction, Mnemonic};
use symbols::Atomicity;
use vm::{AccessKind, GuestAddr, Operand, Place, Watch};

use self::shapes::{is_fence, is_move, is_update};
use crate::modules::{Module, Modules, Role};
use crate::runtimes::{self, Manner};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Class {
    Plain,
    /// A move with no debug information. It is atomic if its location is.
    Move,
    /// Such a load, whose value decides a branch. Against such a store it is a hand-off.
    Poll,
    /// A move that the debug information shows to be atomic.
    AtomicMove,
    /// An atomic read-modify-write.
    Locked,
    /// By the C library, whose own state is not the program's business.
    Library,
    /// An exchange by the C library.
    LibraryExchange,
    /// By code that was made at run time.
    Generated,
    /// A move with no debug information, in a function known to be made of atomic operations.
    LockFree,
    /// A store of `true` with no debug information. Whichever of two comes first, the result is the same.
    Raise,
    /// A load that is atomic if its location is, and never part of a guess.
    Doubtful,
}

impl Class {
    #[inline]
    pub fn from_tag(tag: u32) -> Self {
        use Class::*;
        const ALL: [Class; 11] = [
            Plain,
            Move,
            Poll,
            AtomicMove,
            Locked,
            Library,
            LibraryExchange,
            Generated,
            LockFree,
            Raise,
            Doubtful,
        ];
        ALL.get(usize::from(tag as u16)).copied().unwrap_or(Plain)
    }

    pub fn may_be_atomic(self) -> bool {
        matches!(
            self,
            Self::Move | Self::Poll | Self::Generated | Self::LockFree | Self::Raise | Self::Doubtful
        )
    }

    pub fn is_atomic(self) -> bool {
        matches!(self, Self::AtomicMove | Self::Locked)
    }

    fn watch(self) -> Watch {
        let tag = self as u32;
        match self {
            Self::AtomicMove | Self::Locked | Self::LibraryExchange => Watch::Call { tag },
            _ => Watch::Inline { tag, mergeable: !self.may_be_atomic(), deferrable: true },
        }
    }
}

impl Modules {
    pub fn watch(&mut self, operand: &Operand) -> Watch {
        let instruction = &operand.code[0];
        let pc = GuestAddr(instruction.ip());
        let never_shared = match operand.place {
            // A jump through a constant address goes through a table of imports, which the loader writes.
            Place::Constant { mutable, .. } => !mutable || instruction.code() == Code::Jmp_rm64,
            // The thread's control block, with its own address and the stack guard.
            Place::ThreadLocal { offset } => offset.is_some_and(|offset| offset >= 0),
            _ => false,
        };
        if never_shared || operand.locked && is_fence(instruction) {
            return Watch::No;
        }
        let Some(module) = self.loaded_at(pc) else {
            return generated(operand).watch();
        };
        let (role, offset) = (module.role_at(pc), module.offset(pc));
        if let (Place::Stack { from_rbp, offset: slot, indexed }, Some(symbols)) =
            (operand.place, &module.symbols)
            && role != Role::Loader
            && module.private_slots.is_private(symbols, offset, from_rbp, slot, indexed, operand.size)
        {
            return Watch::No;
        }
        let class = match (role, operand.place) {
            (Role::Loader, _) | (Role::CLibrary, Place::Constant { .. } | Place::ThreadLocal { .. }) => {
                return Watch::No;
            }
            (Role::CLibrary, _) if instruction.mnemonic() == Mnemonic::Xchg => Class::LibraryExchange,
            (Role::CLibrary, _) if operand.locked => return Watch::No,
            (Role::CLibrary, _) => Class::Library,
            _ if operand.locked => Class::Locked,
            _ if is_move(operand) || is_update(operand) => by_evidence(module, offset, operand),
            _ => Class::Plain,
        };
        class.watch()
    }
}

/// The class of an access of the program's that an atomic operation could have been compiled to.
fn by_evidence(module: &mut Module, offset: u64, operand: &Operand) -> Class {
    let global = match operand.place {
        Place::Constant { address, .. } => Some(module.offset(address)),
        _ => None,
    };
    let store = operand.kind == AccessKind::Write;
    let access = symbols::Access { store, size: operand.size as u8, global };
    // An unoptimised atomic function moves its arguments through its frame.
    let in_frame =
        || matches!(operand.place, Place::Stack { from_rbp: true, .. }) && has_frame_pointer(module, offset);
    let (atomicity, update) =
        (module.symbols.as_ref().map(|symbols| symbols.classify(offset, access)), is_update(operand));
    match atomicity {
        // These runtimes synchronise through `volatile`, and are built so that it works.
        Some(Atomicity::Plain) if !runtimes::is_thread_safe_file(&module.path) => return Class::Plain,
        Some(Atomicity::Doubtful) => return Class::Doubtful,
        Some(Atomicity::Atomic) if !in_frame() => {
            return if update { Class::Locked } else { Class::AtomicMove };
        }
        _ => {}
    }
    match module.manner_at(offset) {
        Manner::LockFree => Class::LockFree,
        Manner::Sequential => Class::Plain,
        // Such a runtime sets flags in a word that others poll. A plain write would end that word's identity.
        Manner::Unknown if update && runtimes::is_thread_safe_file(&module.path) => Class::Move,
        Manner::Unknown if update => Class::Plain,
        Manner::Unknown if !store && shapes::polls(operand.code) => Class::Poll,
        Manner::Unknown if shapes::stores_true(operand) => Class::Raise,
        Manner::Unknown => Class::Move,
    }
}

/// A store with a fence straight after it is how a JIT compiles a `volatile` or sequentially consistent one.
fn generated(operand: &Operand) -> Class {
    let is_barrier =
        |next: &Instruction| next.mnemonic() == Mnemonic::Mfence || next.has_lock_prefix() && is_fence(next);
    if operand.locked {
        Class::Locked
    } else if operand.kind == AccessKind::Write
        && is_move(operand)
        && operand.code.get(1).is_some_and(is_barrier)
    {
        Class::AtomicMove
    } else {
        Class::Generated
    }
}

fn has_frame_pointer(module: &Module, offset: u64) -> bool {
    let base = module.symbols.as_ref().and_then(|symbols| symbols.frame_base(offset));
    base.is_some_and(|base| base.register == symbols::CfaRegister::Rbp)
}
