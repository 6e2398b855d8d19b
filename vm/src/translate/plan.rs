//! Decides which checks and budget tests a block gets, and where each goes.

use iced_x86::{Instruction, InstructionInfo, Mnemonic, OpAccess, OpKind, Register, UsedMemory};

use super::Environment;
use super::decode::{Block, Kind, Source};
use super::flags::Liveness;
use crate::computed::{is_packing, masks_by_element};
use crate::sites::Mode;
use crate::tool::{Operand, Place, Watch};
use crate::{AccessKind, CodeAddr, GuestAddr, Tool};

/// The memory that an instruction reads or writes, but for the slots that it pushes or pops.
pub(crate) fn explicit_accesses<'a>(
    instruction: &'a Instruction,
    info: &'a InstructionInfo,
) -> impl Iterator<Item = (&'a UsedMemory, AccessKind)> {
    use Mnemonic::*;
    let used = info.used_memory();
    let explicit = match instruction.mnemonic() {
        // These name a line of the cache, and touch no value.
        Clflush | Clflushopt | Clwb | Cldemote => &[],
        _ if !instruction.is_stack_instruction() => used,
        _ if instruction.op0_kind() != OpKind::Memory => &[],
        Pop => &used[used.iter().position(|memory| memory.access() == OpAccess::Write).unwrap_or(0)..][..1],
        _ => &used[..1],
    };
    explicit.iter().filter_map(|memory| match memory.access() {
        OpAccess::Read | OpAccess::CondRead => Some((memory, AccessKind::Read)),
        OpAccess::None | OpAccess::NoMemAccess => None,
        _ => Some((memory, AccessKind::Write)),
    })
}

/// Whether the bytes accessed depend on more than the memory operand.
fn is_computed(instruction: &Instruction) -> bool {
    use Mnemonic::*;
    match instruction.mnemonic() {
        Bt | Bts | Btr | Btc => instruction.op1_kind() == OpKind::Register,
        Xlatb | Vmaskmovps | Vmaskmovpd | Vpmaskmovd | Vpmaskmovq | Movdir64b => true,
        _ if is_packing(instruction) && instruction.op0_kind() == OpKind::Memory => true,
        Pop => instruction.memory_base() == Register::RSP,
        _ => {
            instruction.op_mask() != Register::None
                || instruction.is_vsib()
                || instruction.memory_size().size() == 0
                || !instruction.op_kinds().any(|kind| kind == OpKind::Memory)
        }
    }
}

/// For an instruction whose opmask is all that is irregular about it: see [`Way::Masked`].
fn masked_element(instruction: &Instruction) -> Option<u8> {
    let element = instruction.memory_size().element_size();
    let is_simple = instruction.op_mask() != Register::None
        && !instruction.is_vsib()
        && !is_packing(instruction)
        && instruction.memory_size().size() != 0
        && is_x86_feature_detected!("avx512bw");
    match is_simple.then(|| masks_by_element(instruction))? {
        true => matches!(element, 1 | 2 | 4 | 8).then_some(element as u8),
        false => Some(0),
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Way {
    Inline {
        mergeable: bool,
        deferrable: bool,
    },
    Routine(CodeAddr),
    Call,
    /// An opmask picks elements of this many bytes, or with zero, all or nothing.
    Masked {
        element: u8,
    },
    Computed,
}

pub(super) struct Check {
    /// The instruction that accesses, and the one before which the check runs.
    pub of: usize,
    pub at: usize,
    pub kind: AccessKind,
    pub size: u16,
    pub tag: u32,
    pub way: Way,
}

pub(super) struct Plan {
    /// In order of `at`.
    pub checks: Vec<Check>,
    /// Before which instructions the budget is tested.
    pub polls: Vec<bool>,
    pub flags_live: Vec<bool>,
}

impl Plan {
    pub fn new<T: Tool>(env: &Environment<T>, source: &Source, block: &Block, mode: Mode) -> Self {
        let len = block.code.len();
        let mut checks: Vec<Check> = Vec::new();
        if env.settings.watch_memory && mode == Mode::Observed {
            for index in 0..len {
                if let Some(check) = check_of(env, block, index) {
                    add_unless_covered(&mut checks, check, block);
                }
            }
        }
        let loops: Vec<usize> = (0..len).filter(|&index| goes_back(block, index)).collect();
        let mut wanted = vec![false; len];
        wanted[0] = source.mutable;
        checks
            .iter()
            .map(|check| check.of)
            .chain(
                (0..len).filter(|&index| {
                    matches!(block.facts[index].kind, Kind::IndirectCall | Kind::IndirectJump)
                }),
            )
            .chain(loops.iter().copied())
            .for_each(|index| wanted[index] = true);
        let flags_live = Liveness { env, source }.before_each(block, &wanted);

        let mut polls = vec![false; len];
        for branch in loops {
            let straight = (0..branch).rev().take_while(|&index| block.facts[index].kind == Kind::Ordinary);
            polls[[branch].into_iter().chain(straight).find(|&index| !flags_live[index]).unwrap_or(branch)] =
                true;
        }
        let mut barrier = 0;
        for check in &mut checks {
            match check.way {
                Way::Inline { .. } => check.at = hoisted(block, &flags_live, &polls, barrier, check.of),
                _ => barrier = check.of + 1,
            }
        }
        checks.sort_by_key(|check| check.at);
        Self { checks, polls, flags_live }
    }
}

/// Every cycle in the guest's control flow has a backward or an indirect branch.
fn goes_back(block: &Block, index: usize) -> bool {
    let direct =
        matches!(block.facts[index].kind, Kind::Conditional | Kind::Counted | Kind::Jump | Kind::Call);
    direct && block.code[index].near_branch64() <= block.code[index].ip()
}

fn check_of<T: Tool>(env: &Environment<T>, block: &Block, index: usize) -> Option<Check> {
    let (instruction, accesses) = (&block.code[index], &block.facts[index].accesses);
    let kind = *accesses.iter().find(|&&kind| kind == AccessKind::Write).or(accesses.first())?;
    let computed = is_computed(instruction);
    let size = if computed { 0 } else { instruction.memory_size().size() as u16 };
    let locked = instruction.has_lock_prefix() || instruction.mnemonic() == Mnemonic::Xchg;
    let operand =
        Operand { kind, size, place: place_of(env, instruction), locked, code: &block.code[index..] };
    let (tag, way) = match env.tool.watch(&operand) {
        Watch::No => return None,
        Watch::Inline { tag, .. } if let Some(element) = masked_element(instruction) => {
            (tag, Way::Masked { element })
        }
        Watch::Inline { tag, .. } | Watch::Call { tag } if computed => (tag, Way::Computed),
        Watch::Inline { tag, mergeable, deferrable } => (tag, Way::Inline { mergeable, deferrable }),
        Watch::Routine { tag, .. } if computed => (tag, Way::Computed),
        Watch::Routine { tag, routine } => (tag, Way::Routine(routine)),
        Watch::Call { tag } => (tag, Way::Call),
    };
    Some(Check { of: index, at: index, kind, size, tag, way })
}

fn place_of<T: Tool>(env: &Environment<T>, instruction: &Instruction) -> Place {
    let (base, indexed) = (instruction.memory_base(), instruction.memory_index() != Register::None);
    let offset = instruction.memory_displacement64() as i64;
    let constant = instruction.is_ip_rel_memory_operand() || base == Register::None && !indexed;
    match instruction.segment_prefix() {
        Register::FS => Place::ThreadLocal { offset: (base == Register::None && !indexed).then_some(offset) },
        Register::GS => Place::Computed,
        _ if !instruction.op_kinds().any(|kind| kind == OpKind::Memory) => Place::Computed,
        _ if constant => {
            let address = GuestAddr(offset as u64);
            Place::Constant {
                address,
                mutable: env.regions.at(address).is_none_or(|(_, how)| how.is_mutable()),
            }
        }
        _ if base == Register::RSP || base == Register::RBP => {
            Place::Stack { from_rbp: base == Register::RBP, offset, indexed }
        }
        _ => Place::Computed,
    }
}

fn address_registers(instruction: &Instruction) -> u16 {
    let registers = [instruction.memory_base(), instruction.memory_index()];
    registers
        .iter()
        .filter(|register| register.is_gpr())
        .fold(0, |set, r| set | 1 << r.full_register().number())
}

fn same_operand(a: &Instruction, b: &Instruction) -> bool {
    let parts = |of: &Instruction| {
        (
            of.memory_base(),
            of.memory_index(),
            of.memory_index_scale(),
            of.memory_displacement64(),
            of.segment_prefix(),
        )
    };
    parts(a) == parts(b)
}

/// Adds a check, leaving out whichever of it and an earlier one of the same bytes says nothing more.
fn add_unless_covered(checks: &mut Vec<Check>, check: Check, block: &Block) {
    let mergeable = |check: &Check| matches!(check.way, Way::Inline { mergeable: true, .. });
    let registers = address_registers(&block.code[check.of]);
    let twin = checks.iter().rposition(|earlier| {
        !matches!(earlier.way, Way::Inline { .. })
            || same_operand(&block.code[earlier.of], &block.code[check.of])
    });
    if let Some(twin) = twin.filter(|&twin| mergeable(&check) && mergeable(&checks[twin])) {
        let (earlier, between) = (&checks[twin], &block.facts[checks[twin].of..check.of]);
        let only = |kinds: &[Kind]| {
            between.iter().all(|facts| kinds.contains(&facts.kind) && facts.writes & registers == 0)
        };
        let stronger = check.kind == AccessKind::Write && earlier.kind == AccessKind::Read;
        if !stronger && earlier.size >= check.size && only(&[Kind::Ordinary, Kind::Conditional]) {
            return;
        }
        if stronger && earlier.size <= check.size && only(&[Kind::Ordinary]) {
            checks.remove(twin);
        }
    }
    checks.push(check);
}

/// The latest point from `barrier` to `access` where the flags are dead and the address is already
/// known, or else the access itself. It never passes a poll, where the thread may lose its permit.
fn hoisted(block: &Block, flags_live: &[bool], polls: &[bool], barrier: usize, access: usize) -> usize {
    let registers = address_registers(&block.code[access]);
    let passable = |&index: &usize| {
        !polls[index + 1]
            && block.facts[index].kind == Kind::Ordinary
            && block.facts[index].writes & registers == 0
    };
    let earlier = (barrier..access).rev().take_while(passable);
    [access].into_iter().chain(earlier).find(|&index| !flags_live[index]).unwrap_or(access)
}
