//! The guards of C++'s function-local statics.
//!
//! Invariant: the load of a guard byte has the same line and column as the call to `__cxa_guard_acquire`
//! that follows it. That finds the load even when its address comes from a register, as it does in
//! position-independent code, and without the source.

use std::cell::OnceCell;

use memchr::memmem;
use rustc_hash::FxHashSet;

use crate::dwarf::{Position, Unit};
use crate::elf::Elf;
use crate::symtab::{self, Table};

const ACQUIRE: &str = "__cxa_guard_acquire";

// Searching for these needs no instruction boundaries: a stray match would also have to hit the one target.
const CALL: &[u8] = &[0xe8];
const CALL_THROUGH_SLOT: &[u8] = &[0xff, 0x15];
const JUMP_THROUGH_SLOT: &[u8] = &[0xff, 0x25];

/// An entry of the procedure linkage table, which may have `endbr64` and a move before its jump.
const STUB_SIZE: usize = 16;

pub struct Guards {
    module: Elf,
    acquire: OnceCell<Acquire>,
}

/// The ways in which the module can reach `__cxa_guard_acquire`.
struct Acquire {
    definition: Option<u64>,
    slots: Vec<u64>,
}

impl Guards {
    pub fn new(module: &Elf) -> Self {
        Self { module: module.clone(), acquire: OnceCell::new() }
    }

    /// Where the unit calls `__cxa_guard_acquire`.
    pub fn positions(&self, unit: Unit) -> FxHashSet<Position> {
        let acquire = self.acquire.get_or_init(|| Acquire {
            definition: Table::full(&self.module).functions().find(|f| f.name == ACQUIRE).map(|f| f.address),
            slots: symtab::import_slots(&self.module, ACQUIRE),
        });
        if acquire.definition.is_none() && acquire.slots.is_empty() {
            return FxHashSet::default();
        }
        let is_slot = |slot| acquire.slots.contains(&slot);
        let is_acquire =
            |target| Some(target) == acquire.definition || self.stub_slot(target).is_some_and(is_slot);
        (unit.positions())
            .filter(|(range, _)| {
                let code = self.module.bytes_at(range.clone()).unwrap_or_default();
                targets(code, range.start, CALL).any(is_acquire)
                    || targets(code, range.start, CALL_THROUGH_SLOT).any(is_slot)
            })
            .map(|(_, position)| position)
            .collect()
    }

    fn stub_slot(&self, stub: u64) -> Option<u64> {
        let code = self.module.bytes_from(stub)?;
        targets(&code[..code.len().min(STUB_SIZE)], stub, JUMP_THROUGH_SLOT).next()
    }
}

/// What each `opcode` in `code` refers to by the 32-bit displacement that follows it.
fn targets(code: &[u8], address: u64, opcode: &'static [u8]) -> impl Iterator<Item = u64> {
    memmem::find_iter(code, opcode).filter_map(move |at| {
        let operand = at + opcode.len();
        let displacement = i32::from_le_bytes(*code[operand..].first_chunk()?);
        Some(address.wrapping_add(operand as u64 + 4).wrapping_add_signed(displacement.into()))
    })
}
