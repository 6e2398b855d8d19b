//! The bytes that string, masked, gathering and other irregular instructions are about to touch.

use std::cell::OnceCell;
use std::sync::Mutex;

use iced_x86::{Instruction, InstructionInfoFactory, Mnemonic, OpKind, Register, UsedMemory};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::cpu::{Cpu, DIRECTION_FLAG, RAX, RCX, RDI, RSI};
use crate::host::vector::{VectorState, live_opmask};
use crate::regions::Regions;
use crate::translate::{decode_one, explicit_accesses};
use crate::{AccessKind, GuestAddr, lock, memory};

/// Bytes.
const LONG_STRING: u64 = 1 << 20;

struct Registers<'a> {
    regions: &'a Mutex<Regions>,
    cpu: &'a Cpu,
    vectors: OnceCell<VectorState>,
}

impl Registers<'_> {
    fn vectors(&self) -> &VectorState {
        self.vectors.get_or_init(|| VectorState::capture(&self.cpu.xmm))
    }

    /// Element `index`, of `size` bytes, of any register.
    fn value(&self, register: Register, index: usize, size: usize) -> u64 {
        let truncate = |value: u64, size: usize| value & u64::MAX >> (64 - 8 * size);
        match register {
            Register::FS => self.cpu.fs_base,
            Register::GS => self.cpu.gs_base,
            _ if register.is_gpr() => {
                truncate(self.cpu.gpr[register.full_register().number()], register.size())
            }
            _ if register.is_vector_register() => {
                let byte = index * size;
                truncate(self.vectors().vector_word(register.number(), byte / 8) >> (byte % 8 * 8), size)
            }
            // The MMX registers are the x87 stack, 16 bytes apart in the legacy area.
            _ if register.is_mm() => {
                truncate(self.vectors().word(32 + register.number() * 16) >> (index * 8), size)
            }
            _ => 0,
        }
    }

    fn address(&self, memory: &UsedMemory, element: usize) -> GuestAddr {
        let value = |register, index, size| Some(self.value(register, index, size));
        GuestAddr(memory.virtual_address(element, value).unwrap_or(0))
    }

    /// One bit for each of `count` elements, from the sign bits of a vector.
    fn signs(&self, register: Register, size: usize, count: usize) -> u64 {
        (0..count)
            .fold(0, |mask, index| mask | (self.value(register, index, size) >> (size * 8 - 1)) << index)
    }

    fn opmask(&self, instruction: &Instruction) -> u64 {
        match instruction.op_mask() {
            Register::None => u64::MAX,
            mask => live_opmask(mask.number()).unwrap_or_else(|| self.vectors().opmask(mask.number())),
        }
    }
}

/// An instruction, with all that does not depend on the registers.
struct Decoded {
    instruction: Instruction,
    accesses: SmallVec<[(UsedMemory, AccessKind); 2]>,
    masks_by_element: bool,
}

impl Decoded {
    fn at(pc: GuestAddr) -> Self {
        let instruction = decode_one(pc);
        let mut factory = InstructionInfoFactory::new();
        let accesses = explicit_accesses(&instruction, factory.info(&instruction));
        Self {
            instruction,
            accesses: accesses.map(|(memory, kind)| (*memory, kind)).collect(),
            masks_by_element: instruction.op_mask() != Register::None && masks_by_element(&instruction),
        }
    }
}

/// The instructions that one thread has brought here, since decoding costs far more than the check.
#[derive(Default)]
pub(crate) struct Memo {
    decoded: FxHashMap<GuestAddr, Decoded>,
    code_changes: u32,
}

impl Memo {
    /// Forgets everything if any code has changed since the last call.
    pub fn refresh(&mut self, code_changes: u32) {
        if std::mem::replace(&mut self.code_changes, code_changes) != code_changes {
            self.decoded.clear();
        }
    }

    pub fn for_each_access(
        &mut self,
        pc: GuestAddr,
        cpu: &Cpu,
        regions: &Mutex<Regions>,
        mut visit: impl FnMut(AccessKind, GuestAddr, u64),
    ) {
        let decoded = self.decoded.entry(pc).or_insert_with(|| Decoded::at(pc));
        let registers = Registers { regions, cpu, vectors: OnceCell::new() };
        for (memory, kind) in &decoded.accesses {
            extents(decoded, memory, &registers, &mut |address, size| {
                if size != 0 {
                    visit(*kind, address, size);
                }
            });
        }
    }
}

fn extents(
    decoded @ Decoded { instruction, .. }: &Decoded,
    memory: &UsedMemory,
    registers: &Registers,
    visit: &mut dyn FnMut(GuestAddr, u64),
) {
    use Mnemonic::*;
    let layout = instruction.memory_size();
    let (size, element) = (layout.size(), layout.element_size());
    if instruction.is_vsib() {
        return gathered(instruction, memory, registers, visit);
    }
    let start = registers.address(memory, 0);
    let mut masked = |mut mask: u64, element: usize| {
        mask &= u64::MAX >> (64 - (size / element).clamp(1, 64));
        while mask != 0 {
            let first = mask.trailing_zeros();
            let run = (mask >> first).trailing_ones();
            visit(start + u64::from(first) * element as u64, u64::from(run) * element as u64);
            mask &= u64::MAX.checked_shl(first + run).unwrap_or(0);
        }
    };
    match instruction.mnemonic() {
        _ if instruction.is_string_instruction() => {
            let mut bytes = repeats(instruction, registers).saturating_mul(size as u64);
            let backwards = registers.cpu.rflags & DIRECTION_FLAG != 0;
            if bytes > LONG_STRING {
                // It may count on a fault to stop it, and the tool must not be told of terabytes.
                let run = lock(registers.regions).accessible_around(start);
                bytes = bytes.min(if backwards {
                    start.0 - run.start.0 + size as u64
                } else {
                    run.end.0 - start.0
                });
            }
            visit(if backwards { start + size as u64 - bytes } else { start }, bytes);
        }
        Bt | Bts | Btr | Btc => {
            let unused = 64 - 8 * size as u32;
            let bit = (registers.value(instruction.op1_register(), 0, size) as i64) << unused >> unused;
            visit(start + (bit.div_euclid(8 * size as i64) * size as i64) as u64, size as u64);
        }
        Maskmovq | Maskmovdqu | Vmaskmovdqu => {
            masked(registers.signs(instruction.op2_register(), 1, size), 1)
        }
        Vmaskmovps | Vmaskmovpd | Vpmaskmovd | Vpmaskmovq => {
            masked(registers.signs(instruction.op1_register(), element, size / element), element);
        }
        _ if is_packing(instruction) => {
            let lanes = registers.opmask(instruction) & u64::MAX >> (64 - size / element);
            visit(start, u64::from(lanes.count_ones()) * element as u64);
        }
        Tileloadd | Tileloaddt1 | Tilestored => {
            let tile = instruction.op_register(u32::from(instruction.op0_kind() == OpKind::Memory));
            let (rows, width) = registers.vectors().tile_shape(tile.number());
            let stride = registers.value(instruction.memory_index(), 0, 8)
                * u64::from(instruction.memory_index_scale());
            let first = GuestAddr(registers.value(instruction.memory_base(), 0, 8))
                + instruction.memory_displacement64();
            (0..rows).for_each(|row| visit(first + row.wrapping_mul(stride), width));
        }
        // Only the legacy area is sure to be touched.
        _ if instruction.is_save_restore_instruction() && size == 0 => visit(start, 416),
        _ if decoded.masks_by_element => {
            masked(registers.opmask(instruction), element);
        }
        _ if registers.opmask(instruction) != 0 => visit(start, memory.memory_size().size() as u64),
        _ => {}
    }
}

/// Whether the elements that its mask picks lie side by side in memory.
pub(crate) fn is_packing(instruction: &Instruction) -> bool {
    use Mnemonic::*;
    matches!(
        instruction.mnemonic(),
        Vcompressps
            | Vcompresspd
            | Vpcompressb
            | Vpcompressw
            | Vpcompressd
            | Vpcompressq
            | Vexpandps
            | Vexpandpd
            | Vpexpandb
            | Vpexpandw
            | Vpexpandd
            | Vpexpandq
    )
}

/// Whether bit `n` of the mask governs element `n` in memory. Shuffles and broadcasts read it all.
pub(crate) fn masks_by_element(instruction: &Instruction) -> bool {
    use Mnemonic::*;
    const REARRANGING: [&str; 16] = [
        "perm",
        "shuf",
        "unpck",
        "pack",
        "align",
        "broadcast",
        "insert",
        "dup",
        "madd",
        "sad",
        "conflict",
        "Vpdp",
        "Vdp",
        "affine",
        "multishift",
        "cvtne2",
    ];
    match instruction.mnemonic() {
        _ if instruction.is_broadcast() => false,
        // Without an immediate, the memory holds one count for every element.
        Vpsllw | Vpslld | Vpsllq | Vpsrlw | Vpsrld | Vpsrlq | Vpsraw | Vpsrad | Vpsraq => {
            instruction.op2_kind() != OpKind::Memory
        }
        mnemonic => {
            // The names are the one place where the decoder tells these families apart.
            let name = format!("{mnemonic:?}");
            name.starts_with("Vf") || !REARRANGING.iter().any(|part| name.contains(part))
        }
    }
}

fn gathered(
    instruction: &Instruction,
    memory: &UsedMemory,
    registers: &Registers,
    visit: &mut dyn FnMut(GuestAddr, u64),
) {
    let element = instruction.memory_size().size();
    let data = instruction.op_register(u32::from(instruction.op0_kind() == OpKind::Memory));
    let indexes = instruction.memory_index().size() / if instruction.is_vsib64() { 8 } else { 4 };
    let count = indexes.min(data.size() / element.max(1));
    let mask = match instruction.op_mask() {
        Register::None => registers.signs(instruction.op2_register(), element, count),
        _ => registers.opmask(instruction),
    };
    for lane in (0..count).filter(|lane| mask >> lane & 1 == 1) {
        visit(registers.address(memory, lane), element as u64);
    }
}

/// How many elements a string instruction will process.
fn repeats(instruction: &Instruction, registers: &Registers) -> u64 {
    if !instruction.has_rep_prefix() && !instruction.has_repne_prefix() {
        return 1;
    }
    let narrow =
        instruction.op_kinds().any(|kind| matches!(kind, OpKind::MemoryESEDI | OpKind::MemorySegESI));
    let gpr = |number: usize| registers.cpu.gpr[number] & if narrow { u64::from(u32::MAX) } else { u64::MAX };
    if instruction.rflags_modified() == 0 {
        return gpr(RCX);
    }
    let size = instruction.memory_size().size();
    let step =
        if registers.cpu.rflags & DIRECTION_FLAG == 0 { size as u64 } else { (size as u64).wrapping_neg() };
    let element = |base: u64, index: u64| {
        let mut bytes = [0; 8];
        memory::read(GuestAddr(base) + index.wrapping_mul(step), &mut bytes[..size])
            .ok()
            .map(|()| u64::from_le_bytes(bytes))
    };
    let scans = instruction.op0_kind() == OpKind::Register;
    let wanted = registers.cpu.gpr[RAX] & u64::MAX >> (64 - 8 * size);
    let stops = |&index: &u64| {
        let left = if scans { Some(wanted) } else { element(gpr(RSI), index) };
        left.zip(element(gpr(RDI), index))
            .is_none_or(|(left, right)| (left == right) == instruction.has_repne_prefix())
    };
    (0..gpr(RCX)).find(stops).map_or(gpr(RCX), |last| last + 1)
}
