//! The instructions that a few blocks become, so that one more on a hot path shows in review.
//!
//! Invariant: a listing has no address or offset that depends on the build or the run.
//! After a deliberate change: `INSTA_UPDATE=always cargo test -p unsnarl-vm --lib translate`.

use std::ffi::OsString;
use std::mem::{offset_of, size_of_val};
use std::path::Path;

use iced_x86::code_asm::*;
use iced_x86::{Formatter, Instruction, IntelFormatter, MemorySizeOptions, SymbolResolver, SymbolResult};

use super::*;
use crate::cpu::{self, Cpu, Local};
use crate::gate::{CALL_PROLOGUE, CodeAddr};
use crate::regions::Attributes;
use crate::stacks::Contexts;
use crate::{AccessKind, Guest, NewThread, Operand, Watch};

/// Has every access checked, by a test of two instructions.
struct Checker;

impl Tool for Checker {
    type Thread = ();

    fn spawn(&self, _: Option<(&mut (), &mut Guest)>, _: &NewThread) {}

    fn handover(&self, _: &mut (), _: &Path) -> Option<OsString> {
        None
    }

    fn watch(&self, _: &Operand) -> Watch {
        Watch::Inline { tag: 0, mergeable: true, deferrable: false }
    }

    fn emit_check(
        &self,
        asm: &mut CodeAssembler,
        _: AccessKind,
        size: u16,
        _: u32,
        miss: CodeLabel,
    ) -> Result<Option<CodeAddr>, IcedError> {
        asm.test(r11, i32::from(size))?;
        asm.jnz(miss).map(|()| None)
    }
}

/// Each name stands for so many bytes from an address.
struct Names(Vec<(String, u64, usize)>);

/// Assemblers number their labels from one.
const LABELS: std::ops::Range<u64> = 1..1 << 16;

impl SymbolResolver for Names {
    fn symbol(
        &mut self,
        instruction: &Instruction,
        _: u32,
        _: Option<u32>,
        address: u64,
        _: u32,
    ) -> Option<SymbolResult<'_>> {
        let is_target = instruction.near_branch_target() == address
            || instruction.is_ip_rel_memory_operand() && instruction.memory_displacement64() == address;
        if is_target && LABELS.contains(&address) {
            return Some(SymbolResult::with_string(address, format!("L{address}")));
        }
        let (name, start, _) =
            self.0.iter().find(|(_, start, len)| address.wrapping_sub(*start) < *len as u64)?;
        Some(SymbolResult::with_str(*start, name))
    }
}

fn thread_state_names() -> Vec<(String, u64, usize)> {
    let named = |name: &str, offset: usize, len| {
        let mut asm = CodeAssembler::new(64).unwrap();
        asm.lea(rax, cpu::operand(offset)).unwrap();
        (name.to_owned(), asm.instructions()[0].memory_displacement64(), len)
    };
    let home = |register: iced_x86::Register| {
        named(&format!("guest_{register:?}").to_lowercase(), offset_of!(Cpu, gpr) + register.number() * 8, 8)
    };
    macro_rules! words {
        ($($field:ident),*) => { [$(named(stringify!($field), offset_of!(Local, cpu.$field), 8)),*] };
    }
    let budget = named("budget", offset_of!(Local, mailbox.budget), size_of_val(&cpu::mailbox().budget));
    let words = words!(host_sp, shadow_sp, spill, old_sp, fs_base, address, target);
    words.into_iter().chain(cpu::STOLEN.map(home)).chain([budget]).collect()
}

fn listing(watch_memory: bool, guest: impl FnOnce(&mut CodeAssembler) -> Result<(), IcedError>) -> String {
    let mut asm = CodeAssembler::new(64).unwrap();
    guest(&mut asm).unwrap();
    let code = asm.assemble(0).unwrap();
    let start = GuestAddr(code.as_ptr() as u64);
    let mut regions = Regions::default();
    let text = Attributes { protection: libc::PROT_READ | libc::PROT_EXEC, shared: false, file_backed: true };
    regions.set(start..start + code.len() as u64, Some(text));

    let (mut arena, contexts) = (Arena::new(false).unwrap(), Contexts::new().unwrap());
    let stubs = Stubs::emit(&mut arena, &contexts).unwrap();
    let table = LookupTable::new(stubs.not_found).unwrap();
    let environment = Environment {
        tool: &Checker,
        settings: Settings { count_branches: true, watch_memory, exact_flags: false },
        regions: &regions,
        sites: &Sites::new().unwrap(),
        runs: &Default::default(),
        stubs: &stubs,
        table: &table,
        arena: &arena,
        first_link: 0,
    };
    let translation = translate(&environment, start, Mode::Observed).unwrap();

    let places = [
        ("gate", stubs.gate.0),
        ("light_gate", stubs.light_gate.0),
        ("exit", stubs.exit.0),
        ("exit_from_call", stubs.exit.0 - CALL_PROLOGUE),
        ("wrong_return", stubs.wrong_return.0),
        ("table", table.base(Mode::Observed)),
        ("fallback", table.fallback(Mode::Observed)),
    ];
    let mut names = thread_state_names();
    names.extend(places.map(|(name, address)| (name.to_owned(), address, 1)));
    names.push(("guest".to_owned(), start.0, code.len() + 1));
    let negated = |offset: u64| (format!("-(guest+{offset})"), (start.0 + offset).wrapping_neg(), 1);
    names.extend((0..=code.len() as u64).map(negated));
    format(&translation, Names(names))
}

fn format(translation: &Translation, names: Names) -> String {
    let mut formatter = IntelFormatter::with_options(Some(Box::new(names)), None);
    formatter.options_mut().set_space_after_operand_separator(true);
    formatter.options_mut().set_show_branch_size(false);
    formatter.options_mut().set_memory_size_options(MemorySizeOptions::Never);
    let mut text = String::new();
    for (index, instruction) in translation.asm.instructions().iter().enumerate() {
        if translation.cold_starts.first() == Some(&index) {
            text += "; cold\n";
        }
        if instruction.ip() != 0 {
            text += &format!("L{}:\n", instruction.ip());
        }
        for instruction in decoded(instruction) {
            text += "    ";
            formatter.format(&instruction, &mut text);
            text += "\n";
        }
    }
    text
}

/// A guest instruction that needs no change is copied as bytes, and a label alone has none.
fn decoded(instruction: &Instruction) -> Vec<Instruction> {
    match instruction.code() {
        iced_x86::Code::DeclareByte => {
            let bytes: Vec<_> = (0..instruction.declare_data_len())
                .map(|at| instruction.get_declare_byte_value(at))
                .collect();
            iced_x86::Decoder::new(64, &bytes, 0).into_iter().collect()
        }
        iced_x86::Code::Zero_bytes => vec![],
        _ => vec![*instruction],
    }
}

#[test]
fn stolen_registers() {
    insta::assert_snapshot!(listing(false, |asm| {
        asm.add(rax, rbx)?;
        asm.add(r11, r15)?;
        asm.mov(rcx, r11 + 8)?;
        asm.mov(r10, ptr(0x28).fs())?;
        asm.ud2()
    }));
}

#[test]
fn call_and_return() {
    insta::assert_snapshot!(listing(false, |asm| {
        let mut callee = asm.create_label();
        asm.call(callee)?;
        asm.ret()?;
        asm.set_label(&mut callee)?;
        asm.xor(eax, eax)?;
        asm.ret()
    }));
}

#[test]
fn indirect_jump() {
    insta::assert_snapshot!(listing(false, |asm| asm.jmp(qword_ptr(rdx + rax * 8))));
}

#[test]
fn loop_with_checked_accesses() {
    insta::assert_snapshot!(listing(true, |asm| {
        let mut again = asm.create_label();
        asm.set_label(&mut again)?;
        asm.mov(eax, rsi + rcx * 4)?;
        asm.add(rdi + rcx * 4, eax)?;
        asm.dec(rcx)?;
        asm.jnz(again)?;
        asm.xor(eax, eax)?;
        asm.ud2()
    }));
}
