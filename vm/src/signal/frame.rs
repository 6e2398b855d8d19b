//! Signal frames on the guest's stack, laid out as the kernel's are.

use syscalls::Errno;

use super::actions::Action;
use super::deliver::Raised;
use crate::GuestAddr;
use crate::cpu::{Cpu, DIRECTION_FLAG, RAX, RBP, RBX, RCX, RDI, RDX, RSI, RSP};
use crate::host::vector::{MINIMUM_SIZE, VectorState};
use crate::memory::{self, Fault};
use crate::sites::Mode;
use crate::vcpu::Vcpu;

const RED_ZONE: u64 = 128;
const AUTO_DISARM: u64 = 1 << 31;
const MINIMUM_STACK: u64 = 2048;

// Positions in the frame, in words.
const CONTEXT: usize = 1;
const STACK: usize = 3;
const REGISTERS: usize = 6;
const RIP: usize = REGISTERS + 16;
const VECTORS: usize = RIP + 7;
/// A reserved word, in which we keep whether the signal came inside an opaque hook.
const MODE: usize = VECTORS + 1;
const MASK: usize = REGISTERS + 32;
const INFO: usize = MASK + 1;
const WORDS: usize = INFO + 16;

const REGISTER_ORDER: [usize; 16] = [8, 9, 10, 11, 12, 13, 14, 15, RDI, RSI, RBP, RBX, RDX, RAX, RCX, RSP];
/// Says that there is `xsave` state, and that `ss` is saved and restored.
const CONTEXT_FLAGS: u64 = 7;
const SELECTORS: u64 = 0x2b << 48 | 0x33;

/// Where the kernel describes the `xsave` area, inside its legacy part, and the marks that it leaves.
const DESCRIPTION: usize = 464;
const FIRST_MARK: u32 = 0x4650_5853;
const LAST_MARK: u32 = 0x4650_5845;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct AlternateStack {
    start: GuestAddr,
    size: u64,
    auto_disarm: bool,
}

impl AlternateStack {
    fn holds(&self, sp: GuestAddr) -> bool {
        sp > self.start && sp.0 - self.start.0 <= self.size
    }

    fn in_use(&self, sp: GuestAddr) -> bool {
        !self.auto_disarm && self.holds(sp)
    }

    /// As a `stack_t`.
    pub(super) fn describe(&self, sp: GuestAddr) -> [u64; 3] {
        let state = if self.size == 0 { libc::SS_DISABLE } else { self.in_use(sp).into() };
        [self.start.0, state as u64 | if self.auto_disarm { AUTO_DISARM } else { 0 }, self.size]
    }

    pub(super) fn change(&mut self, [start, flags, size]: [u64; 3], sp: GuestAddr) -> Result<(), Errno> {
        let auto_disarm = flags & AUTO_DISARM != 0;
        *self = match (flags & !AUTO_DISARM) as i32 {
            _ if self.in_use(sp) => return Err(Errno::EPERM),
            libc::SS_DISABLE => Self { auto_disarm, ..Self::default() },
            0 | libc::SS_ONSTACK if size < MINIMUM_STACK => return Err(Errno::ENOMEM),
            0 | libc::SS_ONSTACK => Self { start: GuestAddr(start), size, auto_disarm },
            _ => return Err(Errno::EINVAL),
        };
        Ok(())
    }
}

/// Saves the thread's state on its stack, and sets it up to run the handler. Returns the frame's address.
pub(super) fn push(vcpu: &mut Vcpu, raised: &Raised, action: &Action, mask: u64) -> Result<GuestAddr, Fault> {
    let (sp, alternate) = (vcpu.sp(), vcpu.alternate_stack);
    let switches = action.has(libc::SA_ONSTACK) && alternate.size != 0 && !alternate.in_use(sp);
    let top = if switches { alternate.start + alternate.size } else { sp - RED_ZONE };

    let mut vectors = VectorState::capture(&vcpu.cpu.xmm);
    let (components, size) = vectors.extent();
    vectors.set_word(DESCRIPTION, (size as u64 + 4) << 32 | u64::from(FIRST_MARK));
    vectors.set_word(DESCRIPTION + 8, components);
    vectors.set_word(DESCRIPTION + 16, size as u64);
    let area = GuestAddr((top - (size as u64 + 4)).0 & !63);
    let frame = GuestAddr((area - WORDS as u64 * 8).0 & !15) - 8;
    if (switches || alternate.in_use(sp)) && !alternate.holds(frame) {
        return Err(Fault);
    }

    let mut words = [0; WORDS];
    words[..STACK].copy_from_slice(&[action.restorer, CONTEXT_FLAGS, 0]);
    words[STACK..REGISTERS].copy_from_slice(&alternate.describe(sp));
    words[REGISTERS..RIP].copy_from_slice(&REGISTER_ORDER.map(|number| vcpu.cpu.gpr[number]));
    let machine =
        [vcpu.pc.0, vcpu.cpu.rflags, SELECTORS, raised.error, raised.trap, mask, raised.cr2, area.0];
    words[RIP..MODE].copy_from_slice(&machine);
    (words[MODE], words[MASK]) = (vcpu.mode as u64, mask);
    words[INFO..].copy_from_slice(&raised.info);
    memory::write(area, &vectors.bytes()[..size])?;
    memory::write(area + size as u64, &LAST_MARK.to_le_bytes())?;
    memory::write_words(frame, words)?;

    if alternate.auto_disarm {
        vcpu.alternate_stack = AlternateStack::default();
    }
    enter_handler(vcpu.cpu, raised.signal(), frame);
    Ok(frame)
}

fn enter_handler(cpu: &mut Cpu, signal: i32, frame: GuestAddr) {
    let word = |index: usize| (frame + index as u64 * 8).0;
    (cpu.gpr[RDI], cpu.gpr[RSI], cpu.gpr[RDX]) = (signal as u64, word(INFO), word(CONTEXT));
    (cpu.gpr[RAX], cpu.gpr[RSP]) = (0, frame.0);
    cpu.rflags &= !DIRECTION_FLAG;
    VectorState::initial().install(MINIMUM_SIZE, &mut cpu.xmm);
}

/// A frame as the handler left it.
pub(super) struct Saved {
    words: [u64; INFO],
    vectors: VectorState,
    valid: usize,
}

impl Saved {
    pub fn read(frame: GuestAddr) -> Result<Self, Fault> {
        let words: [u64; INFO] = memory::read_words(frame)?;
        let (area, mut vectors, mut valid) =
            (GuestAddr(words[VECTORS]), VectorState::initial(), MINIMUM_SIZE);
        if !area.is_null() {
            let [marks, _, size] = memory::read_words(area + DESCRIPTION as u64)?;
            valid = if marks as u32 == FIRST_MARK {
                vectors.bytes().len().min(size as u32 as usize)
            } else {
                512
            };
            memory::read(area, &mut vectors.bytes()[..valid])?;
        }
        Ok(Self { words, vectors, valid })
    }

    pub fn mask(&self) -> u64 {
        self.words[MASK]
    }

    pub fn restore(self, vcpu: &mut Vcpu) {
        let words = self.words;
        for (index, number) in REGISTER_ORDER.into_iter().enumerate() {
            vcpu.cpu.gpr[number] = words[REGISTERS + index];
        }
        (vcpu.pc, vcpu.mode) = (GuestAddr(words[RIP]), Mode::from_bit(words[MODE]));
        vcpu.cpu.set_flags(words[RIP + 1]);
        // The kernel, too, ignores a stack that it cannot set.
        let _ = vcpu.alternate_stack.change([words[STACK], words[STACK + 1], words[STACK + 2]], vcpu.sp());
        self.vectors.install(self.valid, &mut vcpu.cpu.xmm);
    }
}
