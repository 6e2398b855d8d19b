//! Where the guest's arithmetic flags are dead, so that our own code may change them.

use iced_x86::{Code, Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind, RflagsBits};

use super::Environment;
use super::decode::{Block, Kind, Source};
use crate::{GuestAddr, Tool, memory};

const ALL: u32 =
    RflagsBits::OF | RflagsBits::SF | RflagsBits::ZF | RflagsBits::AF | RflagsBits::CF | RflagsBits::PF;
const LOOK_AHEAD: usize = 16;

/// The flags that an instruction always replaces.
fn killed(instruction: &Instruction) -> u32 {
    use Mnemonic::*;
    let shifts =
        matches!(instruction.mnemonic(), Shl | Sal | Shr | Sar | Rol | Ror | Rcl | Rcr | Shld | Shrd);
    let count_may_be_zero = if shifts {
        instruction.op_kind(instruction.op_count() - 1) == OpKind::Register
    } else {
        instruction.is_string_instruction()
    };
    if count_may_be_zero { 0 } else { instruction.rflags_modified() & ALL }
}

fn may_fault(instruction: &Instruction) -> bool {
    instruction.is_stack_instruction()
        || instruction.is_string_instruction()
        || matches!(instruction.mnemonic(), Mnemonic::Div | Mnemonic::Idiv)
        || instruction.mnemonic() != Mnemonic::Lea
            && instruction.op_kinds().any(|kind| kind == OpKind::Memory)
}

pub(super) struct Liveness<'a, T> {
    pub env: &'a Environment<'a, T>,
    pub source: &'a Source,
}

impl<T: Tool> Liveness<'_, T> {
    fn needed(&self, instruction: &Instruction) -> u32 {
        let shows_context =
            matches!(instruction.flow_control(), FlowControl::Interrupt | FlowControl::Exception)
                || self.env.settings.exact_flags && may_fault(instruction);
        if shows_context { ALL } else { instruction.rflags_read() & ALL }
    }

    /// The flags that may be read after an indirect call, or a jump through a table of imports.
    fn at_unknown_target(&self, branch: &Instruction) -> u32 {
        let enters_function = branch.code() == Code::Call_rm64
            || branch.code() == Code::Jmp_rm64 && branch.is_ip_rel_memory_operand();
        if enters_function && self.env.tool.follows_abi(GuestAddr(branch.ip())) { 0 } else { ALL }
    }

    /// The flags that the code at `pc` may read, found by following it a little way.
    fn at(&self, mut pc: u64) -> u32 {
        if !self.source.settled {
            return ALL;
        }
        let (mut live, mut undecided, mut steps) = (0, ALL, 0);
        let mut bytes = [0; 64];
        'runs: while steps < LOOK_AHEAD {
            let len = memory::read_prefix(GuestAddr(pc), &mut bytes);
            for instruction in Decoder::with_ip(64, &bytes[..len], pc, DecoderOptions::NONE) {
                steps += 1;
                live |= self.needed(&instruction) & undecided;
                undecided &= !killed(&instruction) & !live;
                match instruction.flow_control() {
                    _ if undecided == 0 => return live,
                    FlowControl::Next => {}
                    _ if instruction.is_jmp_short_or_near() || instruction.is_call_near() => {
                        pc = instruction.near_branch64();
                        continue 'runs;
                    }
                    _ => return live | undecided & self.at_unknown_target(&instruction),
                }
            }
            break;
        }
        live | undecided
    }

    /// For each instruction, whether any flag is live just before it. `wanted` picks the ones that
    /// matter: looking past a branch is dear, and is left out where the answer is not needed.
    pub fn before_each(&self, block: &Block, wanted: &[bool]) -> Vec<bool> {
        let mut matters = Vec::with_capacity(block.code.len());
        let mut open = 0;
        for (instruction, &wanted) in block.code.iter().zip(wanted) {
            open = if wanted { ALL } else { open } & !killed(instruction);
            matters.push(open != 0);
        }
        let ahead = |index: usize, pc| if matters[index] { self.at(pc) } else { ALL };
        let last = block.code.len() - 1;
        let mut live = if block.facts[last].kind.continues() { ahead(last, block.end.0) } else { ALL };
        let mut result = vec![true; block.code.len()];
        for (index, instruction) in block.code.iter().enumerate().rev() {
            live = match block.facts[index].kind {
                Kind::Conditional | Kind::Counted => live | ahead(index, instruction.near_branch64()),
                Kind::Jump | Kind::Call => ahead(index, instruction.near_branch64()),
                Kind::IndirectJump | Kind::IndirectCall if matters[index] => {
                    self.at_unknown_target(instruction)
                }
                Kind::Ordinary | Kind::Pause | Kind::ReadsBase => live & !killed(instruction),
                _ => ALL,
            } | self.needed(instruction);
            result[index] = live != 0;
        }
        result
    }
}
