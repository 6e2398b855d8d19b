//! The emitted half of the race check, and which of its routines each access gets.

use iced_x86::IcedError;
use iced_x86::code_asm::{AsmRegister64, CodeAssembler, CodeLabel, rdi, rsi};
use race::emit::{Emitter, Host, Operation, Width};
use race::{Kind, Layout, Races};
use vm::{AccessKind, CodeAddr, Operand, Routines, Watch};

use crate::classify::Class;
use crate::contracts::{Contract, Unit};
use crate::functions::Meaning;

/// The commonest functions whose arguments give their accesses outright.
const RANGES: [(Contract, &[(AsmRegister64, Kind)]); 3] = [
    (Contract::Memcpy(Unit::Byte), &[(rsi, Kind::Read), (rdi, Kind::Write)]),
    (Contract::Memcmp(Unit::Byte), &[(rdi, Kind::Read), (rsi, Kind::Read)]),
    (Contract::Memset(Unit::Byte), &[(rdi, Kind::Write)]),
];

const ATOMIC_WIDTHS: [Width; 4] = [Width::One, Width::Two, Width::Four, Width::Eight];

pub(crate) struct Checks {
    pub emitter: Emitter,
    /// By kind, then by width.
    plain: [[CodeAddr; Width::ALL.len()]; 2],
    atomic: [CodeAddr; Operation::ALL.len()],
    /// By width, for loads that may be atomic.
    doubtful: [CodeAddr; ATOMIC_WIDTHS.len()],
    ranges: [CodeAddr; RANGES.len()],
}

impl Checks {
    pub fn emit(races: &Races, objects: Layout, routines: &mut Routines) -> Result<Self, IcedError> {
        let emitter = races.emitter(Host {
            words: std::array::from_fn(vm::tool_word),
            countdown: routines.countdown(),
            busy: routines.has_runs(),
            context: routines.stack().0,
            slow_path: routines.access().0,
        });
        let mut plain = [[CodeAddr::default(); Width::ALL.len()]; 2];
        for kind in [Kind::Read, Kind::Write] {
            for width in Width::ALL.into_iter().rev() {
                let any = plain[kind as usize][Width::Any as usize].0;
                let emit = |asm: &mut _| emitter.routine(asm, kind, width, any);
                plain[kind as usize][width as usize] =
                    routines.add(&format!("check {kind:?} {width:?}"), emit)?;
            }
        }
        let mut atomic = [CodeAddr::default(); Operation::ALL.len()];
        for operation in Operation::ALL {
            let emit = |asm: &mut _| emitter.leased(asm, objects, operation);
            atomic[operation as usize] = routines.add(&format!("atomic {operation:?}"), emit)?;
        }
        let mut doubtful = [CodeAddr::default(); ATOMIC_WIDTHS.len()];
        let (loads, any) = (
            emitter.with_atomic_load(atomic[Operation::Load as usize].0),
            plain[Kind::Read as usize][Width::Any as usize].0,
        );
        for width in ATOMIC_WIDTHS {
            let emit = |asm: &mut _| loads.routine(asm, Kind::Read, width, any);
            doubtful[width as usize] = routines.add(&format!("check Read {width:?}"), emit)?;
        }
        let mut ranges = [CodeAddr::default(); RANGES.len()];
        for (routine, (contract, accesses)) in ranges.iter_mut().zip(RANGES) {
            *routine = routines.add(&format!("{contract:?}"), |asm| emitter.ranges(asm, accesses))?;
        }
        Ok(Self { emitter, plain, atomic, doubtful, ranges })
    }

    pub fn range(&self, kind: Kind) -> CodeAddr {
        self.plain[kind as usize][Width::Any as usize]
    }

    pub fn routine_for(&self, meaning: Meaning) -> Option<CodeAddr> {
        let Meaning::Contract(contract) = meaning else { return None };
        RANGES.iter().position(|&(known, _)| known == contract).map(|index| self.ranges[index])
    }

    /// Emits the test for a repeat, and returns the routine for a miss.
    pub fn inline(
        &self,
        asm: &mut CodeAssembler,
        kind: Kind,
        size: u16,
        class: Class,
        miss: CodeLabel,
    ) -> Result<CodeAddr, IcedError> {
        self.emitter.inline(asm, kind, size, miss)?;
        let width = Width::of(size) as usize;
        let doubtful = self.doubtful.get(width).filter(|_| kind == Kind::Read && class.may_be_atomic());
        Ok(*doubtful.unwrap_or(&self.plain[kind as usize][width]))
    }

    pub fn refine(&self, watch: Watch, operand: &Operand, parallel: bool) -> Watch {
        let stores = operand.kind == AccessKind::Write;
        let through =
            |operation: Operation, tag| Watch::Routine { tag, routine: self.atomic[operation as usize] };
        match watch {
            Watch::Call { tag } if tag == Class::Locked as u32 => through(Operation::Update, tag),
            Watch::Call { tag } if tag == Class::AtomicMove as u32 => {
                through(if stores { Operation::Store } else { Operation::Load }, tag)
            }
            Watch::Inline { tag, mergeable, .. }
                if parallel && must_be_prompt(Class::from_tag(tag), stores) =>
            {
                Watch::Inline { tag, mergeable, deferrable: false }
            }
            _ => watch,
        }
    }
}

/// Whether a thread that runs meanwhile could be misjudged for want of this access. It may load a store that
/// is yet to prove a release, or reuse a block that the C library has passed on under a lock that we do not see.
fn must_be_prompt(class: Class, stores: bool) -> bool {
    class == Class::Library || stores && class.may_be_atomic()
}
