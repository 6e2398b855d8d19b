//! Finds where a block ends, and what kind of treatment each of its instructions needs.

use iced_x86::{
    Code, Decoder, DecoderError, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory, Mnemonic,
    OpAccess, OpKind, Register,
};
use smallvec::SmallVec;

use super::Error;
use crate::cpu::STOLEN;
use crate::regions::Regions;
use crate::{AccessKind, GuestAddr, memory};

pub(crate) const MAX_BLOCK_BYTES: usize = 384;
const MAX_INSTRUCTIONS: usize = 48;

/// Four rotations of `rdi` that come to nothing, then `xchg rbx, rbx`.
pub(crate) const CLIENT_REQUEST: &[u8] =
    b"\x48\xc1\xc7\x03\x48\xc1\xc7\x0d\x48\xc1\xc7\x3d\x48\xc1\xc7\x33\x48\x87\xdb";

/// A copy of the executable bytes at an address.
pub(crate) struct Source {
    pub start: GuestAddr,
    bytes: [u8; MAX_BLOCK_BYTES],
    len: usize,
    /// The bytes can change without our knowing, so the block must look at them each time.
    pub mutable: bool,
    /// They come from a file, as do the bytes that they branch to.
    pub settled: bool,
}

impl Source {
    pub fn fetch(regions: &Regions, start: GuestAddr) -> Self {
        let mut source = Self { start, bytes: [0; MAX_BLOCK_BYTES], len: 0, mutable: false, settled: true };
        while source.len < MAX_BLOCK_BYTES {
            let Some((region, how)) = regions.at(start + source.len as u64) else { break };
            if !how.is_executable() {
                break;
            }
            source.mutable |= how.is_mutable();
            source.settled &= how.file_backed && !how.is_mutable();
            source.len = (region.end.0 - start.0).min(MAX_BLOCK_BYTES as u64) as usize;
        }
        source.len = memory::read_prefix(start, &mut source.bytes[..source.len]);
        source
    }

    pub fn from(&self, pc: u64) -> &[u8] {
        self.bytes[..self.len].get(pc.wrapping_sub(self.start.0) as usize..).unwrap_or_default()
    }

    pub fn bytes_of(&self, instruction: &Instruction) -> &[u8] {
        &self.from(instruction.ip())[..instruction.len()]
    }
}

pub(crate) fn decode_one(pc: GuestAddr) -> Instruction {
    let mut bytes = [0; 15];
    let len = memory::read_prefix(pc, &mut bytes);
    Decoder::with_ip(64, &bytes[..len], pc.0, DecoderOptions::NONE).decode()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Ordinary,
    Conditional,
    /// `loop` and `jrcxz`, which reach only 127 bytes.
    Counted,
    Jump,
    Call,
    IndirectJump,
    IndirectCall,
    Return,
    Syscall,
    ClientRequest,
    /// Gives `rsp` a value that may be on another stack.
    LoadsStackPointer,
    Pause,
    ReadsBase,
    BeginsTransaction,
    Emulated,
    /// Invalid, or of no use to a 64-bit Linux program and fatal to the engine.
    Illegal,
}

impl Kind {
    /// Whether the next instruction can run straight after this one.
    pub fn continues(self) -> bool {
        use Kind::*;
        matches!(self, Ordinary | Conditional | Counted | Call | IndirectCall | Pause | ReadsBase)
    }
}

pub(super) struct Facts {
    pub kind: Kind,
    /// By register number.
    pub reads: u16,
    pub writes: u16,
    pub accesses: SmallVec<[AccessKind; 2]>,
}

impl Facts {
    /// Stolen registers, by their index in [`STOLEN`], in a set by number.
    pub fn stolen(set: u16) -> impl Iterator<Item = usize> {
        (0..STOLEN.len()).filter(move |&index| set >> STOLEN[index].number() & 1 == 1)
    }
}

pub(super) struct Block {
    pub code: Vec<Instruction>,
    pub facts: Vec<Facts>,
    pub end: GuestAddr,
}

pub(super) fn block(source: &Source, is_hooked: impl Fn(GuestAddr) -> bool) -> Result<Block, Error> {
    let mut decoder = Decoder::with_ip(64, source.from(source.start.0), source.start.0, DecoderOptions::NONE);
    let mut factory = InstructionInfoFactory::new();
    let (code, facts) = (Vec::with_capacity(MAX_INSTRUCTIONS), Vec::with_capacity(MAX_INSTRUCTIONS));
    let mut block = Block { code, facts, end: source.start };
    let mut from_rsp = 1 << Register::RSP.number() | 1 << Register::RBP.number();
    while block.code.len() < MAX_INSTRUCTIONS && (block.code.is_empty() || !is_hooked(block.end)) {
        let mut instruction = decoder.decode();
        if instruction.is_invalid() && !block.code.is_empty() {
            break;
        }
        if decoder.last_error() == DecoderError::NoMoreBytes {
            return Err(Error::Fetch(source.start + source.len as u64));
        }
        let mut facts = facts_of(&instruction, &mut factory, from_rsp);
        if instruction.code() == Code::Rol_rm64_imm8 {
            let rest = source.from(instruction.ip());
            if rest.starts_with(CLIENT_REQUEST) {
                facts.kind = Kind::ClientRequest;
                instruction.set_next_ip(instruction.ip() + CLIENT_REQUEST.len() as u64);
            } else if CLIENT_REQUEST.starts_with(rest) && !block.code.is_empty() {
                break;
            }
        }
        from_rsp = track_stack_values(from_rsp, &instruction, &facts);
        // A store may rewrite the very next instruction, and a callee anything at all.
        let may_patch = source.mutable
            && (instruction.flow_control() != FlowControl::Next && !instruction.is_jcc_short_or_near()
                || facts.accesses.contains(&AccessKind::Write) && instruction.memory_base() != Register::RSP);
        let last =
            may_patch || !facts.kind.continues() || instruction.flow_control() == FlowControl::Exception;
        block.end = GuestAddr(instruction.next_ip());
        block.code.push(instruction);
        block.facts.push(facts);
        if last {
            break;
        }
    }
    Ok(block)
}

fn bit(register: Register) -> u16 {
    if register.is_gpr() { 1 << register.full_register().number() } else { 0 }
}

/// Which registers hold the stack pointer plus some amount, as they do in `alloca`.
fn track_stack_values(from_rsp: u16, instruction: &Instruction, facts: &Facts) -> u16 {
    let keeps = match instruction.mnemonic() {
        Mnemonic::Mov => from_rsp & bit(instruction.op1_register()) != 0,
        Mnemonic::Lea => from_rsp & bit(instruction.memory_base()) != 0,
        Mnemonic::Add | Mnemonic::Sub | Mnemonic::And => from_rsp & bit(instruction.op0_register()) != 0,
        _ => false,
    };
    if keeps { from_rsp | facts.writes } else { from_rsp & !facts.writes | bit(Register::RSP) }
}

fn facts_of(instruction: &Instruction, factory: &mut InstructionInfoFactory, from_rsp: u16) -> Facts {
    let info = factory.info(instruction);
    let (mut reads, mut writes) = (0, 0);
    for used in info.used_registers() {
        let register = used.register();
        let replaces = used.access() == OpAccess::Write && register.size() >= 4;
        // With a zero source these leave their target alone, whatever the manuals say.
        if !replaces || matches!(instruction.mnemonic(), Mnemonic::Bsf | Mnemonic::Bsr) {
            reads |= bit(register);
        }
        if !matches!(used.access(), OpAccess::Read | OpAccess::CondRead | OpAccess::NoMemAccess) {
            writes |= bit(register);
        }
    }
    let accesses = super::explicit_accesses(instruction, info).map(|(_, kind)| kind).collect();
    Facts { kind: kind_of(instruction, from_rsp), reads, writes, accesses }
}

fn kind_of(instruction: &Instruction, from_rsp: u16) -> Kind {
    let names = |operand, register| {
        instruction.op_kind(operand) == OpKind::Register && instruction.op_register(operand) == register
    };
    match instruction.code() {
        Code::INVALID => return Kind::Illegal,
        Code::Jmp_rel8_64 | Code::Jmp_rel32_64 => return Kind::Jump,
        Code::Call_rel32_64 => return Kind::Call,
        Code::Jmp_rm64 => return Kind::IndirectJump,
        Code::Call_rm64 => return Kind::IndirectCall,
        Code::Retnq | Code::Retnq_imm16 => return Kind::Return,
        Code::Syscall => return Kind::Syscall,
        Code::Pause => return Kind::Pause,
        Code::Xbegin_rel32 => return Kind::BeginsTransaction,
        Code::Iretq => return Kind::Emulated,
        _ => {}
    }
    match instruction.mnemonic() {
        Mnemonic::Rdfsbase | Mnemonic::Rdgsbase => Kind::ReadsBase,
        Mnemonic::Wrfsbase | Mnemonic::Wrgsbase => Kind::Emulated,
        Mnemonic::Lfs | Mnemonic::Lgs => Kind::Illegal,
        Mnemonic::Mov | Mnemonic::Pop if names(0, Register::FS) || names(0, Register::GS) => Kind::Illegal,
        Mnemonic::Mov | Mnemonic::Pop
            if names(0, Register::RSP) && from_rsp & bit(instruction.op1_register()) == 0 =>
        {
            Kind::LoadsStackPointer
        }
        Mnemonic::Xchg if names(0, Register::RSP) || names(1, Register::RSP) => Kind::LoadsStackPointer,
        _ if instruction.is_jcc_short_or_near() => Kind::Conditional,
        _ => match instruction.flow_control() {
            FlowControl::ConditionalBranch => Kind::Counted,
            FlowControl::Next | FlowControl::Interrupt | FlowControl::Exception => Kind::Ordinary,
            FlowControl::XbeginXabortXend if instruction.mnemonic() != Mnemonic::Xbegin => Kind::Ordinary,
            _ => Kind::Illegal,
        },
    }
}
