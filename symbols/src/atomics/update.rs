//! The load that starts a compare-and-swap loop.
//!
//! Invariant: goes by the machine code alone. GCC gives this load no position when it expands `omp atomic`
//! or a reduction, so the line table credits it to whatever statement came before.
//! Gives up: an ordinary read that a compare-and-swap goes on to confirm is not seen to race.

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind, Register};

use crate::elf::Elf;

/// In bytes. The loop's body is one arithmetic operation, with moves between register files.
const LONGEST_LOOP: usize = 80;
const LOCK_PREFIX: u8 = 0xf0;

/// Whether the load at `address` runs straight on into a `lock cmpxchg` of the same operand.
pub fn starts_update(module: &Elf, address: u64) -> bool {
    let code = module.bytes_from(address).unwrap_or_default();
    let code = &code[..code.len().min(LONGEST_LOOP)];
    if memchr::memchr(LOCK_PREFIX, code).is_none() {
        return false;
    }
    let mut decoder = Decoder::with_ip(64, code, address, DecoderOptions::NONE);
    let load = decoder.decode();
    // The registers that hold what the load's base register held.
    let mut bases = vec![load.memory_base()];
    for instruction in std::iter::once(load).chain(decoder) {
        if instruction.mnemonic() == Mnemonic::Cmpxchg {
            let is_same = bases.contains(&instruction.memory_base()) && offset(&instruction) == offset(&load);
            return instruction.has_lock_prefix() && is_same;
        }
        if !matches!(instruction.flow_control(), FlowControl::Next | FlowControl::ConditionalBranch) {
            break;
        }
        let Some(written) = destination(&instruction) else { continue };
        if written == load.memory_index() {
            break;
        }
        let is_copy = instruction.mnemonic() == Mnemonic::Mov
            && instruction.op1_kind() == OpKind::Register
            && bases.contains(&instruction.op1_register());
        bases.retain(|&base| base != written);
        bases.extend(is_copy.then_some(written));
    }
    false
}

fn destination(instruction: &Instruction) -> Option<Register> {
    let writes =
        instruction.op_count() > 0 && !matches!(instruction.mnemonic(), Mnemonic::Cmp | Mnemonic::Test);
    (writes && instruction.op0_kind() == OpKind::Register).then(|| instruction.op0_register().full_register())
}

/// A RIP-relative displacement is decoded as its target, so such operands compare rightly too.
fn offset(instruction: &Instruction) -> (Register, u32, u64) {
    (instruction.memory_index(), instruction.memory_index_scale(), instruction.memory_displacement64())
}
