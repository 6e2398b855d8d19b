//! Control flow. No sequence here changes a flag that the guest can still read.
//!
//! Equality is tested by adding a negated value into `rcx` with `lea`, and branching on `jrcxz`.

use iced_x86::code_asm::*;
use iced_x86::{Code, Instruction, OpKind, Register};

use super::NewLink;
use super::copy::memory_operand;
use super::decode::{Facts, Kind};
use super::emitter::{Borrowed, Cold, Emitted, Emitter};
use crate::cache::{ENTRY_SIZE, KEY_BIAS};
use crate::cpu::{budget_slot, slot};
use crate::gate::{self, CALL_PROLOGUE, Payload, Reason};
use crate::sites::{Role, Site, SiteId};
use crate::stacks::FRAME_SIZE;
use crate::tool::Hook;
use crate::{GuestAddr, Tool};

impl<T: Tool> Emitter<'_, T> {
    /// Emits a branch that leads to a stub until it is linked to `target`.
    fn link(&mut self, target: GuestAddr, code: Code) -> Emitted {
        let number = self.env.first_link + self.links.len() as u32;
        self.links.push(NewLink { branch: self.position(), stub: self.cold.len(), target, mode: self.mode });
        let stub = self.add_cold(Cold::Link { number, from_call: code.is_call_near() });
        self.branch_to(code, stub)
    }

    /// The assembler has no method that takes the kind of branch as a value, so one of its jumps is changed.
    fn branch_to(&mut self, code: Code, label: CodeLabel) -> Emitted {
        let mut scrap = crate::cache::assembler()?;
        scrap.jmp(label)?;
        self.asm.add_instruction(Instruction::with_branch(code, scrap.instructions()[0].near_branch64())?)
    }

    pub fn jump(&mut self, target: GuestAddr) -> Emitted {
        self.link(target, Code::Jmp_rel32_64)
    }

    pub fn conditional(&mut self, instruction: &Instruction) -> Emitted {
        self.link(GuestAddr(instruction.near_branch64()), instruction.code().as_near_branch())
    }

    pub fn counted(&mut self, instruction: &Instruction) -> Emitted {
        let (taken, not_taken) = (self.asm.create_label(), self.asm.create_label());
        self.branch_to(instruction.code(), taken)?;
        self.asm.jmp(not_taken)?;
        self.bind(taken)?;
        self.jump(GuestAddr(instruction.near_branch64()))?;
        self.bind(not_taken)
    }

    /// Exits to resume at `pc` if the budget is spent.
    pub fn poll(&mut self, pc: GuestAddr, flags_live: bool) -> Emitted {
        let payload = Payload::new(Reason::Dispatch, self.mode as u32);
        if !flags_live {
            let spent = self.add_cold(Cold::Exit { payload, pc, restore: Borrowed::Nothing });
            if self.env.settings.count_branches {
                self.asm.sub(dword_ptr(budget_slot()), 1)?;
            } else {
                self.asm.cmp(dword_ptr(budget_slot()), 0)?;
            }
            return self.asm.js(spent);
        }
        let spent = self.add_cold(Cold::Exit { payload, pc, restore: Borrowed::RcxInR11 });
        let mut left = self.asm.create_label();
        self.count_branch()?;
        self.loaded[0] = false;
        self.asm.mov(r11, rcx)?;
        self.asm.movzx(ecx, byte_ptr(budget_slot() + 3))?;
        self.asm.jrcxz(left)?;
        self.asm.jmp(spent)?;
        self.asm.set_label(&mut left)?;
        self.asm.mov(rcx, r11)
    }

    fn count_branch(&mut self) -> Emitted {
        if self.env.settings.count_branches { self.spend(1) } else { Ok(()) }
    }

    /// Puts an indirect branch's target in `r15`.
    fn load_target(&mut self, instruction: &Instruction, facts: &Facts) -> Emitted {
        self.load(facts.reads)?;
        if instruction.op0_kind() == OpKind::Register {
            self.asm.add_instruction(Instruction::with2(
                Code::Mov_r64_rm64,
                Register::R15,
                instruction.op0_register(),
            )?)?;
        } else {
            let mut load =
                Instruction::with2(Code::Mov_r64_rm64, Register::R15, memory_operand(instruction))?;
            load.set_segment_prefix(instruction.segment_prefix());
            self.rewritten(instruction, load, None, facts.reads)?;
        }
        self.take_scratch();
        Ok(())
    }

    /// Finds `r15` in the lookup table, and leaves its entry, or the fallback, in `r11`. Clobbers `r10`.
    fn look_up(&mut self, flags_live: bool) -> Emitted {
        let (mut retry, found) = (self.asm.create_label(), self.asm.create_label());
        let probe = self.add_cold(Cold::Probe { retry, found, flags_live });
        // A spent budget spoils the hash, so the lookup fails and the engine gets its turn.
        if flags_live {
            self.count_branch()?;
            self.asm.movzx(r11d, byte_ptr(budget_slot() + 3))?;
        } else {
            self.asm.mov(r11d, budget_slot())?;
            if self.env.settings.count_branches {
                self.asm.dec(r11d)?;
                self.asm.mov(budget_slot(), r11d)?;
            }
            self.asm.shr(r11d, 24)?;
        }
        self.asm.crc32(r11, r15)?;
        self.asm.movzx(r11d, r11w)?;
        self.asm.mov(r10, self.env.table.base(self.mode))?;
        self.asm.lea(r10, r10 + r11 * 8)?;
        self.asm.lea(r11, r10 + r11 * 8)?;
        if !flags_live {
            self.asm.set_label(&mut retry)?;
            self.asm.lea(r10, r15 + KEY_BIAS)?;
            self.asm.add(r10, ptr(r11))?;
            self.asm.jnz(probe)?;
            return self.bind(found);
        }
        self.asm.mov(r10, rcx)?;
        self.asm.set_label(&mut retry)?;
        self.asm.mov(rcx, ptr(r11))?;
        self.asm.lea(rcx, rcx + r15 + KEY_BIAS)?;
        self.asm.jrcxz(found)?;
        self.asm.jmp(probe)?;
        self.bind(found)?;
        self.asm.mov(rcx, r10)
    }

    pub fn probe(&mut self, retry: CodeLabel, found: CodeLabel, flags_live: bool) -> Emitted {
        let mut empty = self.asm.create_label();
        if flags_live {
            self.asm.mov(rcx, ptr(r11))?;
            self.asm.jrcxz(empty)?;
        } else {
            self.asm.cmp(qword_ptr(r11), 0)?;
            self.asm.je(empty)?;
        }
        self.asm.lea(r11, r11 + ENTRY_SIZE)?;
        self.asm.jmp(retry)?;
        self.asm.set_label(&mut empty)?;
        self.asm.mov(r11, self.env.table.fallback(self.mode))?;
        self.asm.jmp(found)
    }

    pub fn indirect_jump(&mut self, instruction: &Instruction, facts: &Facts, flags_live: bool) -> Emitted {
        self.load_target(instruction, facts)?;
        self.look_up(flags_live)?;
        self.asm.jmp(qword_ptr(r11 + 8))
    }

    /// Moves to the shadow stack, and pushes a frame but for its landing. The guest's `rsp` is left in `r10`.
    fn open_frame(&mut self, site: SiteId) -> Emitted {
        self.asm.mov(r10, rsp)?;
        self.asm.mov(rsp, slot!(shadow_sp))?;
        self.asm.push(r10)?;
        self.asm.push(Payload::naming(site).0 as i32)
    }

    pub fn call(&mut self, instruction: &Instruction, facts: &Facts, flags_live: bool) -> Emitted {
        let returns_to = instruction.next_ip();
        let indirect = facts.kind == Kind::IndirectCall;
        if indirect {
            self.load_target(instruction, facts)?;
        }
        self.take_scratch();
        if let Ok(small) = i32::try_from(returns_to) {
            self.mark(instruction, false);
            self.asm.push(small)?;
        } else {
            self.asm.mov(r11, returns_to)?;
            self.mark(instruction, false);
            self.asm.push(r11)?;
        }
        let site = self.env.sites.intern(Site::plain(GuestAddr(instruction.ip()), self.mode));
        if indirect {
            self.look_up(flags_live)?;
            self.asm.mov(r11, r11 + 8)?;
            self.asm.lea(r11, r11 - CALL_PROLOGUE as i32)?;
            self.open_frame(site)?;
            self.asm.call(r11)?;
        } else {
            self.open_frame(site)?;
            self.link(GuestAddr(instruction.near_branch64()), Code::Call_rel32_64)?;
        }
        self.landing(returns_to)
    }

    /// In: the guest's target in `r15` and stack pointer in `r10`, and `rsp` just inside the top frame.
    fn landing(&mut self, expected: u64) -> Emitted {
        let mut matches = self.asm.create_label();
        self.asm.mov(r11, rcx)?;
        self.landings.push(self.position());
        self.asm.add_instruction(Instruction::with2(
            Code::Mov_r64_imm64,
            Register::RCX,
            expected.wrapping_neg(),
        )?)?;
        self.asm.lea(rcx, rcx + r15)?;
        self.asm.jrcxz(matches)?;
        self.asm.mov(rcx, r11)?;
        self.asm.jmp(self.env.stubs.wrong_return.0)?;
        self.asm.set_label(&mut matches)?;
        self.asm.mov(rcx, r11)?;
        self.asm.lea(rsp, rsp + (FRAME_SIZE as i32 - 8))?;
        self.asm.mov(slot!(shadow_sp), rsp)?;
        self.asm.mov(rsp, r10)
    }

    pub fn ret(&mut self, instruction: &Instruction) -> Emitted {
        self.mark(instruction, false);
        self.asm.pop(r15)?;
        if instruction.code() == Code::Retnq_imm16 {
            self.asm.lea(rsp, rsp + i32::from(instruction.immediate16()))?;
        }
        gate::shadow_return(&mut self.asm)
    }

    /// Tells the tool, and if it wants to hear of the return, runs the rest in a frame that leads to the engine.
    pub fn enter_hook(&mut self, pc: GuestAddr, hook: Hook) -> Emitted {
        let site =
            Site { role: Role::Hook, size: hook.leave.into(), tag: hook.tag, ..Site::plain(pc, self.mode) };
        let site = self.env.sites.intern(site);
        match hook.routine {
            Some(routine) => gate::emit_call(&mut self.asm, routine, Payload::naming(site))?,
            None => {
                gate::emit_call(&mut self.asm, self.env.stubs.light_gate, Payload::new(Reason::Hook, site.0))?
            }
        }
        if hook.leave {
            let mut body = self.asm.create_label();
            self.asm.lea(r11, ptr(body))?;
            self.open_frame(site)?;
            self.asm.jmp(self.env.stubs.call_hooked.0)?;
            self.asm.set_label(&mut body)?;
            gate::call_prologue(&mut self.asm)?;
        }
        Ok(())
    }
}
