//! Finds the moves that the detector would ask about.

use iced_x86::{
    Decoder, Instruction,
    Mnemonic::{self, Cmp, Mov, Movsd, Movsx, Movsxd, Movzx},
    OpKind, Register,
};
use unsnarl_symbols::{Access, CfaRegister, Function, Module};

/// Unoptimised, Clang folds even an atomic load into a comparison.
const MOVES: &[Mnemonic] = &[Mov, Movzx, Movsx, Movsxd, Movsd, Cmp];

/// The function's plain loads and stores, except those of its stack frame.
pub fn moves(module: &Module, function: Function) -> Vec<(Instruction, Access)> {
    let code = module.code(function.address..function.address.saturating_add(function.size));
    let is_stack = |instruction: &Instruction| match instruction.memory_base() {
        Register::RBP => {
            module.frame_base(instruction.ip()).is_some_and(|cfa| cfa.register == CfaRegister::Rbp)
        }
        base => base == Register::RSP,
    };
    Decoder::with_ip(64, code.unwrap_or_default(), function.address, 0)
        .into_iter()
        .filter(|i| MOVES.contains(&i.mnemonic()))
        .filter(|i| {
            i.op_kinds().any(|kind| kind == OpKind::Memory) && !i.has_segment_prefix() && !is_stack(i)
        })
        .map(|i| {
            let global = i.is_ip_rel_memory_operand().then(|| i.ip_rel_memory_address());
            (
                i,
                Access {
                    store: i.op0_kind() == OpKind::Memory && i.mnemonic() != Cmp,
                    size: i.memory_size().size() as u8,
                    global,
                },
            )
        })
        .collect()
}
