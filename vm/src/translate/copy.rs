//! Instructions that run as they are, or with only their memory operand changed.

use iced_x86::code_asm::*;
use iced_x86::{Code, Instruction, MemoryOperand, Mnemonic, OpKind, Register};

use super::decode::Facts;
use super::emitter::{Emitted, Emitter, SCRATCH};
use crate::cpu::{self, STOLEN, slot};
use crate::gate::{self, Payload, Reason};
use crate::host::thread::HAS_FSGSBASE;
use crate::sites::{Mode, Site};
use crate::{GuestAddr, Tool};

/// The budget that a `pause` uses up: a thread that spins cannot be helped while it has the permit.
const PAUSE_COST: i32 = 256;

pub(super) fn memory_operand(instruction: &Instruction) -> MemoryOperand {
    // Any size but 0 and 1 asks for the long form, which is the only one that every operand has.
    let displacement = instruction.memory_displacement64() as i64;
    let plain = instruction.memory_base().is_gpr64();
    let size = if plain { u32::from(displacement != 0) } else { instruction.memory_displ_size() };
    let (base, index) = (instruction.memory_base(), instruction.memory_index());
    MemoryOperand::new(
        base,
        index,
        instruction.memory_index_scale(),
        displacement,
        size,
        false,
        Register::None,
    )
}

/// The encoder takes a non-zero address for a label.
pub(super) fn unplaced(mut instruction: Instruction) -> Instruction {
    instruction.set_ip(0);
    instruction
}

impl<T: Tool> Emitter<'_, T> {
    pub fn copy(&mut self, instruction: &Instruction, bytes: Option<&[u8]>, facts: &Facts) -> Emitted {
        if matches!(instruction.mnemonic(), Mnemonic::Nop | Mnemonic::Endbr64) {
            return Ok(());
        }
        self.load(facts.reads)?;
        self.rewritten(instruction, *instruction, bytes, facts.reads | facts.writes)?;
        self.store(facts.writes)?;
        if matches!(instruction.mnemonic(), Mnemonic::Xchg | Mnemonic::Cmpxchg) && !facts.accesses.is_empty()
        {
            self.after_exchange(instruction)?;
        }
        Ok(())
    }

    /// An access at a site that neither reads nor writes stands for [`Tool::exchanged`].
    fn after_exchange(&mut self, instruction: &Instruction) -> Emitted {
        let env = self.env;
        if !(env.settings.watch_memory
            && self.mode == Mode::Observed
            && env.tool.follows_exchange(instruction))
        {
            return Ok(());
        }
        let site = env.sites.intern(Site::plain(GuestAddr(instruction.ip()), self.mode));
        self.take_scratch();
        gate::emit_call(&mut self.asm, env.stubs.gate, Payload::new(Reason::Access, site.0))
    }

    /// Emits `form`, which has the memory operand of the guest's `instruction` and uses the registers `used`.
    pub fn rewritten(
        &mut self,
        instruction: &Instruction,
        form: Instruction,
        bytes: Option<&[u8]>,
        used: u16,
    ) -> Emitted {
        let (mut form, mut bytes) = (unplaced(form), bytes);
        let segment = if form.mnemonic() == Mnemonic::Lea { Register::None } else { form.segment_prefix() };
        if segment == Register::FS {
            form.set_segment_prefix(Register::GS);
            bytes = None;
        } else if segment == Register::GS {
            self.point_gs(true)?;
            self.load(used)?;
        }
        let mut borrows_rsi = false;
        if form.is_ip_rel_memory_operand() {
            bytes = None;
            let address = form.ip_rel_memory_address();
            if form.memory_base() == Register::RIP && self.env.arena.reaches(address) {
                // The encoder works out the new displacement.
            } else if form.code() == Code::Lea_r64_m {
                form = Instruction::with2(Code::Mov_r64_imm64, form.op0_register(), address)?;
            } else {
                borrows_rsi = self.address_in_register(&mut form, address, used)?;
            }
        }
        self.mark(instruction, borrows_rsi);
        match bytes {
            Some(bytes) => self.asm.add_instruction(Instruction::with_declare_byte(bytes)?)?,
            None => self.asm.add_instruction(form)?,
        }
        if borrows_rsi {
            self.asm.mov(rsi, r11)?;
        }
        if segment == Register::GS {
            // The gate keeps `r11` and `r15`, but needs `r10`.
            self.asm.mov(slot!(spill), r10)?;
            let loaded = self.loaded;
            self.point_gs(false)?;
            self.asm.mov(r10, slot!(spill))?;
            self.loaded = loaded;
        }
        Ok(())
    }

    /// The guest's own `gs` operands are rare enough to switch the base around each.
    fn point_gs(&mut self, at_gs: bool) -> Emitted {
        self.loaded[1] = false;
        if *HAS_FSGSBASE {
            self.asm.mov(r10, if at_gs { slot!(gs_base) } else { slot!(fs_base) })?;
            self.asm.wrgsbase(r10)
        } else {
            gate::emit_call(&mut self.asm, self.env.stubs.gate, Payload::new(Reason::Segment, at_gs.into()))
        }
    }

    /// Returns whether it borrowed `rsi`, since `ah` and its kin cannot be encoded with a stolen register.
    fn address_in_register(
        &mut self,
        form: &mut Instruction,
        address: u64,
        used: u16,
    ) -> Result<bool, IcedError> {
        let high_byte = (0..form.op_count()).any(|operand| {
            form.op_kind(operand) == OpKind::Register
                && (Register::AH..=Register::BH).contains(&form.op_register(operand))
        });
        let free = (0..STOLEN.len()).find(|&index| used >> STOLEN[index].number() & 1 == 0).unwrap_or(0);
        self.loaded[free] = false;
        if high_byte {
            self.asm.mov(r11, rsi)?;
        }
        let base = if high_byte { rsi } else { SCRATCH[free] };
        self.load_constant(base, address)?;
        form.set_memory_base(base.into());
        form.set_memory_displacement64(0);
        form.set_memory_displ_size(0);
        Ok(high_byte)
    }

    pub fn read_base(&mut self, instruction: &Instruction, facts: &Facts) -> Emitted {
        if !*HAS_FSGSBASE {
            self.mark(instruction, false);
            return self.asm.ud2();
        }
        let base = if instruction.mnemonic() == Mnemonic::Rdfsbase { slot!(fs_base) } else { slot!(gs_base) };
        self.take_scratch();
        self.asm.mov(r11, base)?;
        let target = instruction.op0_register();
        let (code, from) = if target.is_gpr64() {
            (Code::Mov_r64_rm64, Register::R11)
        } else {
            (Code::Mov_r32_rm32, Register::R11D)
        };
        self.asm.add_instruction(Instruction::with2(code, target, from)?)?;
        self.store(facts.writes)
    }

    pub fn pause(&mut self) -> Emitted {
        if !self.env.settings.count_branches {
            return self.asm.pause();
        }
        self.asm.mov(dword_ptr(slot!(spun)), 1)?;
        self.spend(PAUSE_COST)
    }

    /// Takes from the budget without touching the flags.
    pub fn spend(&mut self, amount: i32) -> Emitted {
        self.loaded[0] = false;
        self.asm.mov(r11d, cpu::budget_slot())?;
        self.asm.lea(r11d, r11 - amount)?;
        self.asm.mov(cpu::budget_slot(), r11d)
    }
}
