//! What the machine code alone says of an access.
//!
//! Invariant: looks no further than the block, along the path on which no branch is taken.

use iced_x86::{Code, FlowControl, Instruction, Mnemonic, OpKind, Register};
use vm::{AccessKind, Operand};

/// How far after a load its value may be tested for the load to count as polling.
const POLL_DISTANCE: usize = 8;
/// How far after a load its value may be stored back for the two to count as one update.
const UPDATE_DISTANCE: usize = 16;

/// `lock or [rsp], 0` is how compilers spell a full fence, and it carries no news.
pub(super) fn is_fence(instruction: &Instruction) -> bool {
    let changes_nothing = matches!(instruction.mnemonic(), Mnemonic::Or | Mnemonic::Add)
        && instruction.try_immediate(1).is_ok_and(|value| value == 0);
    changes_nothing && instruction.memory_base() == Register::RSP
}

/// Whether an atomic load or store could have been compiled to this.
pub(super) fn is_move(operand: &Operand) -> bool {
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

/// LLVM folds `x.store(x.load() + 1)` into one instruction, with no `lock` prefix.
pub(super) fn is_update(operand: &Operand) -> bool {
    use Mnemonic::*;
    let updates = matches!(operand.code[0].mnemonic(), Add | Sub | Inc | Dec | And | Or | Xor | Neg | Not);
    updates && operand.kind == AccessKind::Write && matches!(operand.size, 1 | 2 | 4 | 8)
}

pub(super) fn stores_true(operand: &Operand) -> bool {
    operand.code[0].code() == Code::Mov_rm8_imm8 && operand.code[0].immediate8() == 1
}

/// Whether the first instruction loads a value to branch on, and not to change it and store it back.
pub(super) fn polls(code: &[Instruction]) -> bool {
    let (load, mut carried, mut tested) = (&code[0], Carried::default(), false);
    for (index, instruction) in code.iter().take(UPDATE_DISTANCE).enumerate() {
        match instruction.flow_control() {
            FlowControl::ConditionalBranch => {
                let on_overflow = matches!(instruction.mnemonic(), Mnemonic::Jo | Mnemonic::Jno);
                tested |= carried.in_flags && !on_overflow && index < POLL_DISTANCE;
                // What follows a loop is no part of its test.
                if tested && instruction.near_branch_target() <= load.ip() {
                    break;
                }
            }
            FlowControl::Next if index > 0 && carried.is_stored_back(load, instruction) => return false,
            FlowControl::Next => carried.follow(instruction, index == 0),
            // A function that is chosen on first use, and kept in an atomic pointer.
            FlowControl::IndirectCall | FlowControl::IndirectBranch if index < POLL_DISTANCE => {
                return tested || carried.registers & bit(instruction.op0_register()) != 0;
            }
            _ => break,
        }
    }
    tested
}

/// Where a loaded value, or one computed from it, is.
#[derive(Default)]
struct Carried {
    registers: u16,
    in_flags: bool,
}

fn bit(register: Register) -> u16 {
    if register.is_gpr() { 1 << register.full_register().number() } else { 0 }
}

impl Carried {
    fn follow(&mut self, instruction: &Instruction, is_the_load: bool) {
        use Mnemonic::*;
        let mnemonic = instruction.mnemonic();
        let target =
            if instruction.op0_kind() == OpKind::Register { bit(instruction.op0_register()) } else { 0 };
        let clears = mnemonic == Xor && instruction.op0_register() == instruction.op1_register();
        let replaces = matches!(mnemonic, Mov | Movzx | Movsx | Movsxd | Lea);
        let address = if mnemonic == Lea {
            bit(instruction.memory_base()) | bit(instruction.memory_index())
        } else {
            0
        };
        let sources = bit(instruction.op1_register()) | address | if replaces { 0 } else { target };
        let carries = is_the_load || !clears && self.registers & sources != 0;
        if instruction.rflags_modified() != 0 {
            // A sum is compared with its own operand only to see whether it has overflowed.
            let carried = |register| self.registers & bit(register) != 0;
            let checks_overflow =
                mnemonic == Cmp && carried(instruction.op0_register()) && carried(instruction.op1_register());
            self.in_flags = carries && !checks_overflow;
        }
        if !matches!(mnemonic, Cmp | Test | Bt) {
            self.registers = if carries { self.registers | target } else { self.registers & !target };
        }
    }

    fn is_stored_back(&self, load: &Instruction, store: &Instruction) -> bool {
        let place = |of: &Instruction| (of.memory_base(), of.memory_index(), of.memory_displacement64());
        store.mnemonic() == Mnemonic::Mov
            && store.op0_kind() == OpKind::Memory
            && place(store) == place(load)
            && self.registers & bit(store.op1_register()) != 0
            && self.registers & bit(store.memory_base()) == 0
    }
}
