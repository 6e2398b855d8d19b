//! Decides at translation what each access is: not worth checking, plain, atomic, or possibly atomic.
//!
//! On x86-64 an acquire load and a release store are plain moves. Debug information tells which they
//! are; without it there is only the shape of the code, and what else touches the location.

use iced_x86::{Code, FlowControl, Instruction, Mnemonic, OpKind, Register};
use symbols::Atomicity;
use vm::{AccessKind, GuestAddr, Operand, Place, Watch};

use crate::modules::{Module, Modules, Role};

/// How far after a load its value may be tested for the load to count as polling.
const POLL_DISTANCE: usize = 8;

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
}

impl Class {
    #[inline]
    pub fn from_tag(tag: u32) -> Self {
        use Class::*;
        [Plain, Move, Poll, AtomicMove, Locked, Library, LibraryExchange, Generated][tag as usize % 8]
    }

    pub fn may_be_atomic(self) -> bool {
        matches!(self, Self::Move | Self::Poll | Self::Generated)
    }

    pub fn is_atomic(self) -> bool {
        matches!(self, Self::AtomicMove | Self::Locked)
    }

    fn watch(self) -> Watch {
        let tag = self as u32;
        match self {
            Self::AtomicMove | Self::Locked | Self::LibraryExchange => Watch::Call { tag },
            _ => Watch::Inline { tag, mergeable: !self.may_be_atomic() },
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
            return if operand.locked { Class::Locked } else { Class::Generated }.watch();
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
            _ if !is_move(operand) && !is_update(operand) => Class::Plain,
            (_, place) => {
                let global = if let Place::Constant { address, .. } = place {
                    Some(module.offset(address))
                } else {
                    None
                };
                let access = symbols::Access {
                    store: operand.kind == AccessKind::Write,
                    size: operand.size as u8,
                    global,
                };
                let in_frame =
                    matches!(place, Place::Stack { from_rbp: true, .. }) && has_frame_pointer(module, offset);
                match module
                    .symbols
                    .as_ref()
                    .map_or(Atomicity::Unknown, |symbols| symbols.classify(offset, access))
                {
                    Atomicity::Plain => Class::Plain,
                    Atomicity::Atomic if is_update(operand) && !in_frame => Class::Locked,
                    _ if is_update(operand) => Class::Plain,
                    // An unoptimised atomic function moves its arguments through its frame.
                    Atomicity::Atomic if !in_frame => Class::AtomicMove,
                    _ if operand.kind == AccessKind::Read && decides_branch(operand.code) => Class::Poll,
                    _ => Class::Move,
                }
            }
        };
        class.watch()
    }
}

fn has_frame_pointer(module: &Module, offset: u64) -> bool {
    let base = module.symbols.as_ref().and_then(|symbols| symbols.frame_base(offset));
    base.is_some_and(|base| base.register == symbols::CfaRegister::Rbp)
}

/// `lock or [rsp], 0` is how compilers spell a full fence, and it carries no news.
fn is_fence(instruction: &Instruction) -> bool {
    let changes_nothing = matches!(instruction.mnemonic(), Mnemonic::Or | Mnemonic::Add)
        && instruction.try_immediate(1).is_ok_and(|value| value == 0);
    changes_nothing && instruction.memory_base() == Register::RSP
}

/// Whether an atomic load or store could have been compiled to this.
fn is_move(operand: &Operand) -> bool {
    use Mnemonic::*;
    let mnemonic = operand.code[0].mnemonic();
    let moves = matches!(
        mnemonic,
        Mov | Movzx | Movsx | Movsxd | Movd | Movq | Movss | Movsd | Vmovd | Vmovq | Vmovss | Vmovsd
    );
    // LLVM folds an atomic load into the instruction that uses it.
    let folded =
        operand.kind == AccessKind::Read && matches!(mnemonic, Cmp | Test | Add | Sub | And | Or | Xor);
    matches!(operand.size, 1 | 2 | 4 | 8) && (moves || folded)
}

/// LLVM makes one such instruction of an atomic load, some arithmetic and an atomic store.
fn is_update(operand: &Operand) -> bool {
    use Mnemonic::*;
    let arithmetic = matches!(operand.code[0].mnemonic(), Inc | Dec | Add | Sub | And | Or | Xor);
    arithmetic && operand.kind == AccessKind::Write
}

/// Whether the value that the first instruction loads reaches a conditional branch soon after.
fn decides_branch(code: &[Instruction]) -> bool {
    use Mnemonic::*;
    let bit =
        |register: Register| if register.is_gpr() { 1u16 << register.full_register().number() } else { 0 };
    let (mut carrying, mut in_flags) = (0, false);
    for (index, instruction) in code.iter().take(POLL_DISTANCE).enumerate() {
        match instruction.flow_control() {
            FlowControl::ConditionalBranch if in_flags => return true,
            FlowControl::Next | FlowControl::ConditionalBranch => {}
            _ => return false,
        }
        let mnemonic = instruction.mnemonic();
        let target =
            if instruction.op0_kind() == OpKind::Register { bit(instruction.op0_register()) } else { 0 };
        let replaces = matches!(mnemonic, Mov | Movzx | Movsx | Movsxd | Lea);
        let address = if mnemonic == Lea {
            bit(instruction.memory_base()) | bit(instruction.memory_index())
        } else {
            0
        };
        let sources = bit(instruction.op1_register()) | address | if replaces { 0 } else { target };
        let carries = index == 0 || carrying & sources != 0;
        if instruction.rflags_modified() != 0 {
            in_flags = carries;
        }
        if !matches!(mnemonic, Cmp | Test | Bt) {
            carrying = if carries { carrying | target } else { carrying & !target };
        }
    }
    false
}
