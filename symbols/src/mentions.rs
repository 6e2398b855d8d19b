//! The data that a function's code refers to by address.

use iced_x86::{Decoder, DecoderOptions, OpKind, Register};

/// A longer function is generated code, and is read only this far.
const LONGEST: usize = 64 << 10;

/// With repeats. `code` starts at `start`.
pub fn addresses(code: &[u8], start: u64) -> impl Iterator<Item = u64> {
    let instructions = Decoder::with_ip(64, &code[..code.len().min(LONGEST)], start, DecoderOptions::NONE);
    instructions.into_iter().filter_map(|instruction| {
        let is_fixed = matches!(instruction.memory_base(), Register::RIP | Register::None);
        let has_memory = instruction.op_kinds().any(|kind| kind == OpKind::Memory);
        (has_memory && is_fixed).then(|| instruction.memory_displacement64())
    })
}
