//! The state of one block's emission: hot code in order, and the cold stubs that follow it.

use iced_x86::code_asm::*;
use iced_x86::{IcedError, Instruction};

use super::decode::{Block, Facts, Kind, Source};
use super::plan::Plan;
use super::{Environment, NewLink, Translation};
use crate::cache::{Origin, assembler};
use crate::cpu::{STOLEN, home, slot};
use crate::gate::{self, CodeAddr, Payload, Reason};
use crate::runs::Slot;
use crate::sites::{Mode, Site, SiteId};
use crate::{AccessKind, GuestAddr, Tool};

pub(super) type Emitted = Result<(), IcedError>;

/// The registers of [`STOLEN`], for the assembler.
pub(super) const SCRATCH: [AsmRegister64; 3] = [r11, r10, r15];

#[derive(Clone, Copy)]
pub(super) enum Cold {
    Link {
        number: u32,
        from_call: bool,
    },
    /// Leave for the engine. `restore` says what the hot code had borrowed.
    Exit {
        payload: Payload,
        pc: GuestAddr,
        restore: Borrowed,
    },
    /// Call a routine, and come back.
    Miss {
        routine: CodeAddr,
        payload: Payload,
        back: CodeLabel,
    },
    /// An access that does not carry on its run may still be a repeat. If not, go to the next stub.
    Repeat {
        site: SiteId,
        back: CodeLabel,
    },
    /// Falls through to the next stub.
    SecondCheck {
        kind: AccessKind,
        size: u16,
        back: CodeLabel,
    },
    StartRun {
        slot: Slot,
        back: CodeLabel,
    },
    /// Try the next entry of the lookup table.
    Probe {
        retry: CodeLabel,
        found: CodeLabel,
        flags_live: bool,
    },
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Borrowed {
    Nothing,
    Flags,
    RcxInR11,
}

pub(super) struct Emitter<'a, T> {
    pub env: &'a Environment<'a, T>,
    pub asm: CodeAssembler,
    pub mode: Mode,
    /// Which stolen registers hold the guest's value just now.
    pub loaded: [bool; 3],
    pub origins: Vec<(usize, Origin<usize>)>,
    pub links: Vec<NewLink>,
    pub landings: Vec<usize>,
    pub cold: Vec<(CodeLabel, Cold)>,
}

impl<'a, T: Tool> Emitter<'a, T> {
    pub fn new(env: &'a Environment<'a, T>, mode: Mode) -> Result<Self, IcedError> {
        let mut asm = assembler()?;
        gate::call_prologue(&mut asm)?;
        let origins = Vec::with_capacity(64);
        Ok(Self {
            env,
            asm,
            mode,
            loaded: [false; 3],
            origins,
            links: vec![],
            landings: vec![],
            cold: vec![],
        })
    }

    pub fn body(&mut self, source: &Source, block: &Block, plan: &Plan) -> Emitted {
        let mut checks = plan.checks.iter().peekable();
        for (index, (instruction, facts)) in block.code.iter().zip(&block.facts).enumerate() {
            if plan.polls[index] {
                self.poll(GuestAddr(instruction.ip()), plan.flags_live[index])?;
            }
            while let Some(check) = checks.next_if(|check| check.at == index) {
                self.check(check, &block.code[check.of], plan.flags_live[index])?;
            }
            self.instruction(source, instruction, facts, plan.flags_live[index])?;
        }
        if block.facts.last().is_some_and(|facts| facts.kind.continues()) {
            self.jump(block.end)?;
        }
        Ok(())
    }

    fn instruction(
        &mut self,
        source: &Source,
        instruction: &Instruction,
        facts: &Facts,
        flags_live: bool,
    ) -> Emitted {
        let (pc, next) = (GuestAddr(instruction.ip()), GuestAddr(instruction.next_ip()));
        let target = GuestAddr(instruction.near_branch64());
        match facts.kind {
            Kind::Ordinary => self.copy(instruction, Some(source.bytes_of(instruction)), facts),
            Kind::Conditional => self.conditional(instruction),
            Kind::Counted => self.counted(instruction),
            Kind::Jump => self.jump(target),
            Kind::Call | Kind::IndirectCall => self.call(instruction, facts, flags_live),
            Kind::IndirectJump => self.indirect_jump(instruction, facts, flags_live),
            Kind::Return => self.ret(instruction),
            Kind::Syscall => self.exit_at(Reason::Syscall, pc, next),
            // The instruction stands for the whole request, and knows only where that ends.
            Kind::ClientRequest => self.exit_at(Reason::ClientRequest, pc, next),
            Kind::Emulated => self.exit_at(Reason::Emulate, pc, next),
            Kind::LoadsStackPointer => {
                self.asm.mov(slot!(old_sp), rsp)?;
                self.copy(instruction, Some(source.bytes_of(instruction)), facts)?;
                self.exit(Payload::new(Reason::StackSwitch, self.mode as u32), next)
            }
            Kind::Pause => self.pause(),
            Kind::ReadsBase => self.read_base(instruction, facts),
            Kind::BeginsTransaction => {
                // A transaction may always abort, and one that ran our code soon would.
                self.asm.mov(eax, 0)?;
                self.jump(target)
            }
            Kind::Illegal => {
                self.mark(instruction, false);
                self.asm.ud2()
            }
        }
    }

    pub fn position(&self) -> usize {
        self.asm.instructions().len()
    }

    /// Puts a label here. An instruction can carry only one, so it gets an empty one of its own.
    pub fn bind(&mut self, mut label: CodeLabel) -> Emitted {
        self.asm.set_label(&mut label)?;
        self.asm.zero_bytes()
    }

    /// A fault in the next instruction is one of the guest's `instruction`.
    pub fn mark(&mut self, instruction: &Instruction, rsi_in_r11: bool) {
        let (pc, len) = (GuestAddr(instruction.ip()), instruction.len() as u8);
        self.origins.push((self.position(), Origin::Guest { pc, len, mode: self.mode, rsi_in_r11 }));
    }

    pub fn add_cold(&mut self, cold: Cold) -> CodeLabel {
        let label = self.asm.create_label();
        self.cold.push((label, cold));
        label
    }

    /// Brings the guest's values of the stolen registers in `set` into the hardware.
    pub fn load(&mut self, set: u16) -> Emitted {
        for index in Facts::stolen(set) {
            if !std::mem::replace(&mut self.loaded[index], true) {
                self.asm.mov(SCRATCH[index], home(STOLEN[index]))?;
            }
        }
        Ok(())
    }

    pub fn store(&mut self, set: u16) -> Emitted {
        for index in Facts::stolen(set) {
            self.loaded[index] = true;
            self.asm.mov(home(STOLEN[index]), SCRATCH[index])?;
        }
        Ok(())
    }

    /// Our own code is about to use the stolen registers.
    pub fn take_scratch(&mut self) {
        self.loaded = [false; 3];
    }

    pub fn load_constant(&mut self, register: AsmRegister64, value: u64) -> Emitted {
        match u32::try_from(value) {
            Ok(small) => {
                let low = iced_x86::Register::from(register).full_register32();
                self.asm.add_instruction(Instruction::with2(iced_x86::Code::Mov_r32_imm32, low, small)?)
            }
            Err(_) => self.asm.mov(register, value),
        }
    }

    /// Moves the arithmetic flags into `rax`, whose own value waits in memory.
    pub fn save_flags(&mut self) -> Emitted {
        self.asm.mov(slot!(spill), rax)?;
        self.asm.lahf()?;
        self.asm.seto(al)
    }

    pub fn restore_flags(&mut self) -> Emitted {
        self.asm.add(al, 0x7f)?;
        self.asm.sahf()?;
        self.asm.mov(rax, slot!(spill))
    }

    pub fn exit(&mut self, payload: Payload, pc: GuestAddr) -> Emitted {
        self.asm.mov(r11d, payload.0)?;
        self.load_constant(r15, pc.0)?;
        self.asm.jmp(self.env.stubs.exit.0)
    }

    fn exit_at(&mut self, reason: Reason, pc: GuestAddr, next: GuestAddr) -> Emitted {
        let site = self.env.sites.intern(Site::plain(pc, self.mode));
        self.exit(Payload::new(reason, site.0), next)
    }

    pub fn finish(mut self, guest_end: GuestAddr) -> Result<Translation, IcedError> {
        let mut cold_starts = Vec::with_capacity(self.cold.len());
        for index in 0..self.cold.len() {
            let (mut label, cold) = self.cold[index];
            cold_starts.push(self.position());
            self.asm.set_label(&mut label)?;
            match cold {
                Cold::Link { number, from_call } => {
                    self.asm.mov(r11d, Payload::new(Reason::Link, number).0)?;
                    self.asm.jmp(self.env.stubs.exit.0 - if from_call { gate::CALL_PROLOGUE } else { 0 })?;
                }
                Cold::Exit { payload, pc, restore } => {
                    match restore {
                        Borrowed::Nothing => {}
                        Borrowed::Flags => self.restore_flags()?,
                        Borrowed::RcxInR11 => self.asm.mov(rcx, r11)?,
                    }
                    self.exit(payload, pc)?;
                }
                Cold::Miss { routine, payload, back } => {
                    gate::emit_call(&mut self.asm, routine, payload)?;
                    self.asm.jmp(back)?;
                }
                Cold::Repeat { site, back } => {
                    self.asm.mov(slot!(run_address), r11)?;
                    self.test(site, self.cold[index + 1].0, index + 1)?;
                    self.asm.jmp(back)?;
                }
                Cold::SecondCheck { kind, size, back } => {
                    self.origins.push((self.position(), Origin::Check { resume: index + 1 }));
                    self.env.tool.emit_second_check(&mut self.asm, kind, size, back)?;
                }
                Cold::StartRun { slot, back } => {
                    self.asm.mov(r11, slot!(run_address))?;
                    gate::emit_call(
                        &mut self.asm,
                        self.env.stubs.light_gate,
                        Payload::new(Reason::StartRun, slot.0),
                    )?;
                    self.asm.jmp(back)?;
                }
                Cold::Probe { retry, found, flags_live } => self.probe(retry, found, flags_live)?,
            }
        }
        let Self { asm, origins, links, landings, .. } = self;
        Ok(Translation { asm, guest_end, origins, links, landings, cold_starts })
    }
}
