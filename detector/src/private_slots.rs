//! Which stack accesses need no race check, because no other thread can have their address.
//!
//! Invariant: a frame's address reaches another thread only by way of the function's own code. If no value
//! derived from the stack or frame pointer is stored or passed on, the whole frame is private. Otherwise,
//! since the sizes of objects are unknown, the frame is shared from the lowest sign of an object upwards:
//! an address that is taken, less a margin; the base of an indexed access; or a slot that the function only
//! writes or only reads, as it never does a spill. Incoming arguments are judged apart.
//!
//! Gives up: the low part of an object that escapes only by an address more than [`MARGIN`] bytes into it,
//! if the function both reads and writes that part directly, for then it looks just like a spill; and
//! addresses taken in a `.cold` part that is entered only through a jump table, or before there is a frame.

use std::collections::BTreeMap;

use iced_x86::{
    Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfo, InstructionInfoFactory, Mnemonic,
    OpAccess, OpKind, Register,
};
use rustc_hash::FxHashSet;
use symbols::{Cfa, CfaRegister, CfaRow, FunctionExtent, Module};

/// How far into an object an address may point with no other sign of it. The boundary is then rounded down
/// to 16 bytes, the alignment of any array that large.
const MARGIN: i64 = 16;
/// More parts than this are not one compiled function.
const MOST_PARTS: usize = 16;
const NO_FRAME: Cfa = Cfa { register: CfaRegister::Rsp, offset: 8 };
const RETURN_ADDRESS: i64 = -8;

/// The functions of one module that have been analysed, by their first address.
#[derive(Default)]
pub(crate) struct PrivateSlots(BTreeMap<u64, Analysed>);

struct Analysed {
    end: u64,
    rows: Vec<CfaRow>,
    sharing: Sharing,
}

#[derive(Clone, Copy)]
enum Sharing {
    Nothing,
    /// The locals from this offset upwards. Offsets count from the frame address (CFA): locals are negative.
    From {
        offset: i64,
        arguments: bool,
    },
}

const EVERYTHING: Sharing = Sharing::From { offset: i64::MIN, arguments: true };

impl PrivateSlots {
    /// Whether the operand at `offset` from `rsp` or `rbp`, in the instruction at the file's address `pc`, is
    /// out of other threads' reach. A `size` of zero is unknown.
    pub(crate) fn is_private(
        &mut self,
        module: &Module,
        pc: u64,
        from_rbp: bool,
        offset: i64,
        indexed: bool,
        size: u16,
    ) -> bool {
        let Some(function) = self.function(module, pc) else { return false };
        let base = if from_rbp { Register::RBP } else { Register::RSP };
        let slot = frame_offset(cfa_at(&function.rows, pc), base, offset);
        match (function.sharing, slot) {
            (_, None) if from_rbp => false,
            (Sharing::Nothing, _) => true,
            (Sharing::From { offset, arguments }, Some(slot)) if !indexed && size != 0 => {
                if slot >= 0 {
                    !arguments
                } else {
                    slot + i64::from(size) <= offset
                }
            }
            _ => false,
        }
    }

    fn function(&mut self, module: &Module, pc: u64) -> Option<&Analysed> {
        let start = match self.0.range(..=pc).next_back() {
            Some((&start, function)) if pc < function.end => start,
            _ => {
                let extent = module.function_extent(pc)?;
                let (start, end) = (extent.range.start, extent.range.end);
                let sharing = decode(module, extent).map_or(EVERYTHING, |steps| sharing(&steps));
                self.0.insert(start, Analysed { end, rows: module.frame_bases(pc), sharing });
                start
            }
        };
        self.0.get(&start)
    }
}

fn cfa_at(rows: &[CfaRow], pc: u64) -> Option<Cfa> {
    let row = rows.get(rows.partition_point(|row| row.range.end <= pc))?;
    row.cfa.filter(|_| row.range.contains(&pc))
}

/// Where `base + displacement` lies from the frame address. Beside a frame pointer, `rsp` has no known place:
/// the stack may have been realigned, or grown by `alloca`.
fn frame_offset(cfa: Option<Cfa>, base: Register, displacement: i64) -> Option<i64> {
    match (cfa?.register, base) {
        (CfaRegister::Rsp, Register::RSP) | (CfaRegister::Rbp, Register::RBP) => {
            displacement.checked_sub(cfa?.offset)
        }
        _ => None,
    }
}

/// A set of general-purpose registers.
type Registers = u16;

const RSP: Registers = 1 << 4;
const RBP: Registers = 1 << 5;
/// `rbx`, `rbp` and `r12` to `r15`.
const CALLEE_SAVED: Registers = 0xf028;

fn bit(register: Register) -> Registers {
    if register.is_gpr() { 1 << register.full_register().number() } else { 0 }
}

fn reads(access: OpAccess) -> bool {
    matches!(access, OpAccess::Read | OpAccess::CondRead | OpAccess::ReadWrite | OpAccess::ReadCondWrite)
}

fn writes(access: OpAccess) -> bool {
    matches!(access, OpAccess::Write | OpAccess::CondWrite | OpAccess::ReadWrite | OpAccess::ReadCondWrite)
}

/// An instruction, and what it does with the values in registers.
struct Step {
    instruction: Instruction,
    cfa: Option<Cfa>,
    /// The registers that point into the frame by convention.
    frame: Registers,
    /// Read for their value, and not just to address memory.
    sources: Registers,
    /// May receive something made from the sources.
    results: Registers,
    /// Lose what they held.
    overwritten: Registers,
    /// The sources may go where we do not follow them: to memory or a vector register.
    exports: bool,
    /// What it does with its explicit memory operand.
    access: OpAccess,
}

impl Step {
    fn new(instruction: Instruction, info: &InstructionInfo, cfa: Option<Cfa>, next: Option<Cfa>) -> Self {
        // Where the frame address takes an expression, `rbp` is usually the base of a realigned frame.
        let frame_pointer = |cfa: Option<Cfa>| match cfa {
            Some(Cfa { register: CfaRegister::Rsp, .. }) => 0,
            _ => RBP,
        };
        let (mut sources, mut results, mut overwritten, mut exports) = (0, 0, 0, false);
        for used in info.used_registers() {
            let (register, access) = (used.register(), used.access());
            if reads(access) {
                sources |= bit(register);
            }
            if writes(access) {
                results |= bit(register);
                exports |= !register.is_gpr();
            }
            if access == OpAccess::Write && register.size() >= 4 {
                overwritten |= bit(register);
            }
        }
        for used in info.used_memory() {
            sources &= !(bit(used.base()) | bit(used.index()));
            exports |= writes(used.access());
        }
        let mut access = OpAccess::None;
        for operand in 0..instruction.op_count() {
            match instruction.op_kind(operand) {
                OpKind::Register if reads(info.op_access(operand)) => {
                    sources |= bit(instruction.op_register(operand));
                }
                OpKind::Memory => access = info.op_access(operand),
                _ => {}
            }
        }
        // Moving the stack pointer or setting up the frame pointer takes no address.
        results &= !(RSP | frame_pointer(next));
        let frame = RSP | frame_pointer(cfa);
        Self { instruction, cfa, frame, sources, results, overwritten, exports, access }
    }

    fn jump_target(&self) -> Option<u64> {
        let flow = self.instruction.flow_control();
        let jumps = matches!(flow, FlowControl::UnconditionalBranch | FlowControl::ConditionalBranch);
        jumps.then(|| self.instruction.near_branch_target())
    }

    fn displacement(&self) -> i64 {
        self.instruction.memory_displacement64() as i64
    }

    /// Where the memory operand lies in the frame, leaving out its index.
    fn slot(&self) -> Option<i64> {
        let (base, index) = (self.instruction.memory_base(), self.instruction.memory_index());
        frame_offset(self.cfa, base, self.displacement()).or(frame_offset(
            self.cfa,
            index,
            self.displacement(),
        ))
    }

    fn takes_address(&self) -> bool {
        self.sources & self.frame != 0 && (self.results != 0 || self.exports)
    }

    /// The lowest offset that the address taken may stand for, if that is known.
    fn address(&self) -> Option<i64> {
        match self.instruction.mnemonic() {
            Mnemonic::Lea => self.slot(),
            Mnemonic::Mov if self.instruction.op1_register() == Register::RSP => {
                frame_offset(self.cfa, Register::RSP, 0)
            }
            _ => None,
        }
    }

    /// How far this steps down from an address in one of `holders`.
    fn descent(&self, holders: Registers) -> i64 {
        let instruction = &self.instruction;
        let constant = instruction.try_immediate(1).ok().filter(|_| self.sources & holders != 0);
        let step = match (instruction.mnemonic(), constant) {
            (Mnemonic::Add, Some(constant)) => constant as i64,
            (Mnemonic::Sub, Some(constant)) => -(constant as i64),
            (Mnemonic::Nop, _) => 0,
            _ if (bit(instruction.memory_base()) | bit(instruction.memory_index())) & holders != 0 => {
                self.displacement()
            }
            _ => 0,
        };
        step.saturating_neg().max(0)
    }
}

/// The function that `first` is a part of, in address order; `None` if we cannot be sure to have all of it.
fn decode(module: &Module, first: FunctionExtent) -> Option<Vec<Step>> {
    let (mut parts, mut steps, mut factory) = (vec![first], Vec::new(), InstructionInfoFactory::new());
    let mut done = 0;
    while let Some(range) = parts.get(done).map(|part| part.range.clone()) {
        done += 1;
        let rows = module.frame_bases(range.start);
        for instruction in
            Decoder::with_ip(64, module.code(range.clone())?, range.start, DecoderOptions::NONE)
        {
            if instruction.is_invalid() {
                return None;
            }
            let (cfa, next) = (cfa_at(&rows, instruction.ip()), cfa_at(&rows, instruction.next_ip()));
            let step = Step::new(instruction, factory.info(&instruction), cfa, next);
            // A jump without a frame is a tail call.
            if let Some(target) = step.jump_target().filter(|_| cfa != Some(NO_FRAME))
                && !parts.iter().any(|part| part.range.contains(&target))
            {
                parts.push(module.function_extent(target).filter(|_| parts.len() < MOST_PARTS)?);
            }
            steps.push(step);
        }
    }
    steps.sort_by_key(|step| step.instruction.ip());
    parts.iter().any(|part| !part.is_fragment).then_some(steps)
}

/// What becomes of the addresses that a function takes.
#[derive(Default)]
struct Flow {
    escapes: bool,
    /// The largest constant step down from one. Compilers bias addresses, and count back from an array's end.
    descent: i64,
}

/// Follows frame addresses from register to register. An instruction is visited again only when one more
/// register may hold one there.
fn follow(steps: &[Step]) -> Flow {
    let mut flow = Flow::default();
    let mut holders: Vec<Registers> = vec![0; steps.len()];
    let mut pending = Vec::from_iter((0..steps.len()).filter(|&at| steps[at].takes_address()));
    while let Some(at) = pending.pop() {
        let (step, before) = (&steps[at], holders[at]);
        let mut after = before & !step.overwritten;
        if step.sources & (before | step.frame) != 0 {
            flow.escapes |= step.exports;
            after |= step.results;
        }
        flow.descent = flow.descent.max(step.descent(before));

        let next = Some(step.instruction.next_ip());
        let next = match step.instruction.flow_control() {
            FlowControl::Next | FlowControl::ConditionalBranch => next,
            FlowControl::UnconditionalBranch | FlowControl::Return => None,
            // Even a register that is no argument may be used by a landing pad, which we do not see.
            FlowControl::Call | FlowControl::IndirectCall => {
                flow.escapes |= before != 0;
                after &= CALLEE_SAVED;
                next
            }
            _ => {
                flow.escapes |= before != 0;
                None
            }
        };
        for target in [next, step.jump_target()].into_iter().flatten().filter(|_| after != 0) {
            match steps.binary_search_by_key(&target, |step| step.instruction.ip()) {
                Ok(to) if after & !holders[to] != 0 => {
                    holders[to] |= after;
                    pending.push(to);
                }
                Ok(_) => {}
                Err(_) => flow.escapes = true,
            }
        }
    }
    flow
}

fn sharing(steps: &[Step]) -> Sharing {
    let flow = follow(steps);
    if !flow.escapes {
        return Sharing::Nothing;
    }
    let taken = steps.iter().filter(|step| step.takes_address()).map(Step::address);
    let Some(taken) = taken.collect::<Option<Vec<_>>>().filter(|_| rows_follow_the_stack(steps)) else {
        return EVERYTHING;
    };
    let addresses = taken.iter().map(|address| address.saturating_sub(flow.descent.max(MARGIN)));
    Sharing::From {
        offset: addresses.chain(unlike_spills(steps)).fold(0, i64::min) & !15,
        arguments: taken.iter().any(|&address| address >= RETURN_ADDRESS),
    }
}

/// Assembly written by hand often grows the stack without telling the unwind table.
fn rows_follow_the_stack(steps: &[Step]) -> bool {
    steps.array_windows().all(|[step, next]| {
        let grows = match step.instruction.mnemonic() {
            Mnemonic::Push => true,
            Mnemonic::Sub | Mnemonic::And => step.instruction.op0_register() == Register::RSP,
            _ => false,
        };
        !(grows && step.frame == RSP && next.cfa == step.cfa)
    })
}

/// The slots that are indexed, only written or only read.
fn unlike_spills(steps: &[Step]) -> impl Iterator<Item = i64> {
    let accesses = || {
        let used = steps.iter().filter(|step| reads(step.access) || writes(step.access));
        used.filter_map(|step| Some((step, step.slot()?)))
    };
    let words = |step: &Step, slot: i64| {
        slot >> 2..=slot.saturating_add(step.instruction.memory_size().size().max(1) as i64 - 1) >> 2
    };
    let touched = |how: fn(OpAccess) -> bool| -> FxHashSet<i64> {
        accesses().filter(|(step, _)| how(step.access)).flat_map(|(step, slot)| words(step, slot)).collect()
    };
    let (read, written) = (touched(reads), touched(writes));
    accesses().filter_map(move |(step, slot)| {
        let both_ways = words(step, slot).any(|word| read.contains(&word) && written.contains(&word));
        (!both_ways || step.instruction.memory_index() != Register::None).then_some(slot)
    })
}

#[cfg(test)]
mod tests {
    use std::process::Command;
    use std::sync::atomic::{AtomicU32, Ordering};

    use super::*;

    /// A test's code says what it expects of a slot by using one of these constants on it.
    const PRIVATE: u64 = 0x5afe;
    const SHARED: u64 = 0x5bad;

    fn build(compiler: &str, flags: &str, source: &str) -> Module {
        static BUILDS: AtomicU32 = AtomicU32::new(0);
        let name = format!("unsnarl-slots-{}-{}", std::process::id(), BUILDS.fetch_add(1, Ordering::Relaxed));
        let directory = std::env::temp_dir().join(name);
        std::fs::create_dir_all(&directory).unwrap();
        std::fs::write(directory.join("source"), source).unwrap();
        let command = format!("-shared -fPIC -DPRIVATE={PRIVATE} -DSHARED={SHARED} {flags} source -o out");
        let status = Command::new(compiler).args(command.split(' ')).current_dir(&directory).status();
        assert!(status.unwrap().success());
        let module = Module::open(directory.join("out")).unwrap();
        std::fs::remove_dir_all(directory).unwrap();
        module
    }

    /// Checks every marked stack operand, and returns how many there were.
    #[track_caller]
    fn check(module: &Module, context: &str) -> usize {
        let (mut slots, mut marked) = (PrivateSlots::default(), FxHashSet::default());
        for function in module.functions() {
            let Some(FunctionExtent { range, .. }) = module.function_extent(function.address) else {
                continue;
            };
            for code in Decoder::with_ip(64, module.code(range.clone()).unwrap(), range.start, 0) {
                let base = code.memory_base();
                let Ok(mark @ (PRIVATE | SHARED)) = code.try_immediate(1) else { continue };
                if bit(base) & (RSP | RBP) != 0 {
                    let (offset, indexed) =
                        (code.memory_displacement64(), code.memory_index() != Register::None);
                    let private =
                        slots.is_private(module, code.ip(), base == Register::RBP, offset as i64, indexed, 4);
                    assert_eq!(private, mark == PRIVATE, "{context} {}: {code}", function.name);
                    marked.insert(code.ip());
                }
            }
        }
        marked.len()
    }

    /// Checks a function with a frame of 128 bytes, and its cold part. `USE(operand, mark)` reads and writes.
    #[track_caller]
    fn check_assembly(body: &str, cold: &str) {
        let source = format!(
            ".intel_syntax noprefix
            #define USE(operand, mark) add dword ptr [operand], mark
            .type f, @function; f: .cfi_startproc; sub rsp, 120; .cfi_def_cfa_offset 128
            {body}
            back: add rsp, 120; .cfi_def_cfa_offset 8; jmp g@plt; .cfi_endproc
            .type cold, @function; cold: .cfi_startproc; .cfi_def_cfa_offset 128
            {cold}
            ud2; .cfi_endproc\n"
        );
        let marked = check(&build("cc", "-z noexecstack -x assembler-with-cpp", &source), "");
        assert_eq!(marked, body.matches("USE").count() + cold.matches("USE").count());
    }

    #[test]
    fn a_frame_is_shared_from_just_below_the_address_that_escapes() {
        let slots = "USE(rsp+44, PRIVATE); USE(rsp+48, SHARED); USE(rsp+112, SHARED); USE(rsp+128, PRIVATE)";
        check_assembly(&format!("lea rdi, [rsp+72]; call g@plt; {slots}"), "");
        check_assembly(&format!("lea rax, [rsp+72]; lea rdx, [rax+4]; mov [rdi], rdx; {slots}"), "");
        check_assembly(&format!("lea rax, [rsp+72]; movq xmm0, rax; xor eax, eax; {slots}"), "");
        check_assembly("lea rdi, [rsp+136]; call g@plt; USE(rsp+128, SHARED); USE(rsp+8, PRIVATE)", "");
        check_assembly("mov [rdi], rsp; USE(rsp, SHARED)", "");
        check_assembly("add rdi, rsp; call g@plt; USE(rsp, SHARED)", "");
    }

    #[test]
    fn other_signs_of_an_object_lower_the_boundary() {
        let slots = "call g@plt; USE(rsp+32, SHARED); USE(rsp+28, PRIVATE)";
        check_assembly(&format!("lea rdi, [rsp+96]; mov [rsp+36], eax; {slots}"), "");
        check_assembly(&format!("lea rdi, [rsp+96]; USE(rsp+rax*4+32, SHARED); {slots}"), "");
        check_assembly(&format!("lea rdi, [rsp+96]; sub rdi, 64; {slots}"), "");
    }

    #[test]
    fn an_address_that_stays_in_the_function_shares_nothing() {
        let walk = "lea rax, [rsp+32]; 1: mov [rax], edx; add rax, 4; cmp rax, rcx; jne 1b";
        let slots = "USE(rsp+32, PRIVATE); USE(rsp+rdx*4, PRIVATE)";
        check_assembly(&format!("{walk}; xor eax, eax; call g@plt; {slots}"), "");
        check_assembly(&format!("mov rdi, rsp; rep stosq; mov edi, 1; {slots}"), "");
        check_assembly(&format!("{walk}; mov al, 0; call g@plt; USE(rsp+32, SHARED)"), "");
        check_assembly(&format!("{walk}; USE(rsp+32, SHARED); jmp rdx"), "");
        check_assembly("1: mov [rdi], rax; mov rax, rsp; jne 1b; xor eax, eax; USE(rsp, SHARED)", "");
    }

    #[test]
    fn cold_parts_belong_to_their_function() {
        let (escape, slots) = ("lea rdi, [rsp+64]; call g@plt", "USE(rsp+64, SHARED); USE(rsp, PRIVATE)");
        check_assembly(&format!("je cold; {slots}"), escape);
        check_assembly(&format!("{escape}; je cold"), &format!("{slots}; jmp back"));
        check_assembly("je cold", "USE(rsp, SHARED)");
    }

    #[test]
    fn what_cannot_be_followed_is_shared() {
        check_assembly("USE(rbp+8, SHARED); USE(rsp+8, PRIVATE)", "");
        check_assembly("USE(rsp+8, SHARED); .byte 6, 6", "");
        check_assembly("USE(rsp, SHARED); sub rsp, 64; lea rdi, [rsp+64]; call g@plt; add rsp, 64", "");
    }

    #[test]
    fn compiled_code() {
        let source = "
            void spawn(void *), wait(void);
            #define USE(slot, mark) __asm__ volatile(\"addl %1, %0\" : \"+m\"(slot) : \"i\"(mark))
            void alone(void) { int x = 0; wait(); USE(x, PRIVATE); }
            void scalar(void) { int x = 0; spawn(&x); USE(x, SHARED); wait(); }
            void middle(void) { int a[4] = {1}; spawn(&a[2]); USE(a[0], SHARED); wait(); }
            void end(void) { int a[4] = {1}; spawn(a + 4); USE(a[0], SHARED); wait(); }
            void element(int i) { int a[64]; spawn(&a[i]); USE(a[0], SHARED); wait(); }
            void aligned(void) { _Alignas(64) int x = 0; spawn(&x); USE(x, SHARED); wait(); }
            void dynamic(int n) { int x = 0; void *a[n]; a[0] = &x; spawn(a); USE(x, SHARED); wait(); }
            struct big { int a[8]; };
            void argument(struct big b) { spawn(&b); USE(b.a[1], SHARED); wait(); }
        ";
        let installed = |compiler: &&str| Command::new(compiler).arg("--version").output().is_ok();
        for compiler in ["cc"].into_iter().chain(["clang", "clang-19"].into_iter().find(installed)) {
            for flags in ["-O0", "-O2", "-O2 -fno-omit-frame-pointer -fstack-protector-all"] {
                let module = build(compiler, &format!("{flags} -fno-builtin -x c"), source);
                assert!(check(&module, &format!("{compiler} {flags}")) >= 4);
            }
        }
    }
}
