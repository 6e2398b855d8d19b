//! Code that runs before the guest's own: the tool's checks, and the test that code is unchanged.

use iced_x86::code_asm::*;
use iced_x86::{Code, IcedError, Instruction, Register};

use super::copy::memory_operand;
use super::decode::Source;
use super::emitter::{Borrowed, Cold, Emitted, Emitter};
use super::plan::{Check, Way};
use crate::cache::Origin;
use crate::cpu::{self, slot};
use crate::gate::{self, CodeAddr, Payload, Reason};
use crate::sites::{Role, Site, SiteId};
use crate::{AccessKind, GuestAddr, Tool};

impl<T: Tool> Emitter<'_, T> {
    pub fn check(&mut self, check: &Check, instruction: &Instruction, flags_live: bool) -> Emitted {
        let role = if check.kind == AccessKind::Write { Role::Write } else { Role::Read };
        let site = Site {
            role,
            size: check.size,
            tag: check.tag,
            deferrable: matches!(check.way, Way::Inline { deferrable: true, .. }),
            ..Site::plain(GuestAddr(instruction.ip()), self.mode)
        };
        let site = self.env.sites.intern(site);
        match check.way {
            Way::Computed => return self.computed(site),
            Way::Masked { element } => {
                return self.masked(check.kind, site, instruction, element, flags_live);
            }
            _ => {}
        }
        // A tool may read what an exchange is about to store, and the light gate leaves these registers out.
        let is_left_out = {
            use iced_x86::Register::{EBP, EBX, R12D, R13D, R14D, R15D};
            matches!(instruction.op1_register(), EBX | EBP | R12D | R13D | R14D | R15D)
        };
        let is_exchange = instruction.has_lock_prefix() || instruction.mnemonic() == iced_x86::Mnemonic::Xchg;
        let gate = if is_exchange && is_left_out { self.env.stubs.gate } else { self.env.stubs.light_gate };
        let payload = Payload::new(Reason::Access, site.0);
        self.load_address(instruction)?;
        if check.way == Way::Call {
            return gate::emit_call(&mut self.asm, gate, payload);
        }
        if flags_live {
            self.save_flags()?;
        }
        let back = self.asm.create_label();
        if let Way::Routine(routine) = check.way {
            self.asm.mov(r15d, u32::from(check.size))?;
            gate::emit_call(&mut self.asm, routine, payload)?;
        } else if let Some((slot, stride)) = self.env.runs.of(site) {
            let elsewhere = self.add_cold(Cold::Repeat { site, back });
            self.add_cold(Cold::StartRun { slot, back });
            self.asm.cmp(r11, cpu::run_end_slot(slot))?;
            self.asm.jne(elsewhere)?;
            self.asm.add(r11, stride)?;
            self.asm.mov(cpu::run_end_slot(slot), r11)?;
        } else {
            let (kind, size, miss) = (check.kind, check.size, self.asm.create_label());
            let next = match self.env.tool.has_second_check(kind, size) {
                true => self.add_cold(Cold::SecondCheck { kind, size, back }),
                false => miss,
            };
            let routine = self.test(site, next, self.cold.len())?.unwrap_or(gate);
            self.cold.push((miss, Cold::Miss { routine, payload, back }));
        }
        self.bind(back)?;
        if flags_live { self.restore_flags() } else { Ok(()) }
    }

    fn computed(&mut self, site: SiteId) -> Emitted {
        self.take_scratch();
        gate::emit_call(&mut self.asm, self.env.stubs.gate, Payload::new(Reason::ComputedAccess, site.0))
    }

    /// Hands the tool's routine the bytes that an opmask picks, if they are all in a row.
    fn masked(
        &mut self,
        kind: AccessKind,
        site: SiteId,
        instruction: &Instruction,
        element: u8,
        flags_live: bool,
    ) -> Emitted {
        let [scattered, checked, done] = std::array::from_fn(|_| self.asm.create_label());
        let size = instruction.memory_size().size() as u32;
        self.load_address(instruction)?;
        if flags_live {
            self.save_flags()?;
        }
        self.asm.add_instruction(Instruction::with2(
            Code::VEX_Kmovq_r64_kr,
            Register::R15,
            instruction.op_mask(),
        )?)?;
        match size.checked_div(element.into()) {
            Some(lanes @ ..64) => {
                self.asm.shl(r15, 64 - lanes).and_then(|()| self.asm.shr(r15, 64 - lanes))?
            }
            _ => self.asm.test(r15, r15)?,
        }
        self.asm.jz(checked)?;
        if element == 0 {
            self.asm.mov(r15d, size)?;
        } else {
            self.asm.tzcnt(r10, r15)?;
            self.asm.shrx(r15, r15, r10)?;
            self.asm.lea(r11, r11 + r10 * u32::from(element))?;
            self.asm.lea(r10, r15 + 1)?;
            self.asm.test(r10, r15)?;
            self.asm.jnz(scattered)?;
            self.asm.popcnt(r15, r15)?;
            self.asm.shl(r15d, element.ilog2())?;
        }
        self.asm.mov(slot!(size), r15)?;
        let routine = self.env.tool.range_routine(kind).unwrap_or(self.env.stubs.light_gate);
        gate::emit_call(&mut self.asm, routine, Payload::naming(site))?;
        self.bind(checked)?;
        if flags_live {
            self.restore_flags()?;
        }
        if element != 0 {
            self.asm.jmp(done)?;
            self.bind(scattered)?;
            if flags_live {
                self.restore_flags()?;
            }
            self.computed(site)?;
        }
        self.bind(done)
    }

    /// Emits the tool's fast test, which goes to `miss`, or after a fault to the cold stub with the index `resume`.
    pub fn test(
        &mut self,
        site: SiteId,
        miss: CodeLabel,
        resume: usize,
    ) -> Result<Option<CodeAddr>, IcedError> {
        self.origins.push((self.position(), Origin::Check { resume }));
        let Site { role, size, tag, .. } = self.env.sites.get(site);
        self.env.tool.emit_check(&mut self.asm, role.access_kind(), size, tag, miss)
    }

    /// Puts the address of the memory operand in `r11`.
    fn load_address(&mut self, instruction: &Instruction) -> Emitted {
        let registers = [instruction.memory_base(), instruction.memory_index()];
        if instruction.is_ip_rel_memory_operand() {
            self.load_constant(r11, instruction.ip_rel_memory_address())?;
        } else if registers == [Register::None; 2] {
            self.load_constant(r11, instruction.memory_displacement64())?;
        } else {
            let general = registers.iter().filter(|register| register.is_gpr());
            self.load(general.fold(0, |set, register| set | 1 << register.full_register().number()))?;
            self.asm.add_instruction(Instruction::with2(
                Code::Lea_r64_m,
                Register::R11,
                memory_operand(instruction),
            )?)?;
        }
        self.take_scratch();
        let base = match instruction.segment_prefix() {
            Register::FS => slot!(fs_base),
            Register::GS => slot!(gs_base),
            _ => return Ok(()),
        };
        self.asm.mov(r10, base)?;
        self.asm.lea(r11, r11 + r10)
    }

    /// Exits to have the block made again unless the guest's bytes are still those that it was made from.
    pub fn verify_source(&mut self, source: &Source, end: GuestAddr, flags_live: bool) -> Emitted {
        let bytes = source.from(source.start.0);
        let bytes = &bytes[..bytes.len().min((end.0 - source.start.0) as usize)];
        let restore = if flags_live { Borrowed::Flags } else { Borrowed::Nothing };
        let payload = Payload::new(Reason::Stale, self.mode as u32);
        let resume = self.cold.len();
        let changed = self.add_cold(Cold::Exit { payload, pc: source.start, restore });
        if flags_live {
            self.save_flags()?;
        }
        self.load_constant(r11, source.start.0)?;
        self.origins.push((self.position(), Origin::Check { resume }));
        let mut offset = 0;
        while offset < bytes.len() {
            // Every load is aligned, since the guest may have set the alignment-check flag.
            let alignment = 1 << ((source.start.0 + offset as u64) | 8).trailing_zeros();
            let width = alignment.min(1 << (bytes.len() - offset).ilog2());
            let (at, piece) = (r11 + offset as i32, &bytes[offset..offset + width]);
            let value = piece.iter().rfold(0, |value, &byte| value << 8 | u64::from(byte));
            match width {
                1 => self.asm.cmp(byte_ptr(at), i32::from(value as i8))?,
                2 => self.asm.cmp(word_ptr(at), i32::from(value as i16))?,
                4 => self.asm.cmp(dword_ptr(at), value as i32)?,
                _ => {
                    self.asm.mov(r10, value)?;
                    self.asm.cmp(at, r10)?;
                }
            }
            offset += width;
            self.asm.jne(changed)?;
        }
        if flags_live { self.restore_flags() } else { Ok(()) }
    }
}
