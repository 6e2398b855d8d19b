//! Which variables a running call has, and where their values are.
//!
//! Invariant: a variable is left out unless its place is known at the call's very instruction.
//! Gives up: values that only the caller could work out (`DW_OP_entry_value`), and objects that were optimised
//! away behind a pointer.

use gimli::{DwAt, DwTag, EvaluationResult, Expression, Location, Piece, Value};

use super::{Entry, Home, Unit};
use crate::mapping::Bytes;
use crate::{Call, Memory};

/// An expression can loop.
const MOST_OPERATIONS: u32 = 1000;
const MOST_VARIABLES: usize = 256;

/// Where a variable is.
#[derive(Clone, Debug)]
pub enum Storage {
    At(u64),
    /// In registers, or in pieces: the words that are known, by their offsets.
    Words(Vec<(u64, u64)>),
}

impl Storage {
    pub fn word(&self, offset: u64, memory: &dyn Memory) -> Option<u64> {
        match self {
            Self::At(address) => memory.word(address.checked_add(offset)?),
            Self::Words(words) => words.iter().find(|&&(at, _)| at == offset).map(|&(_, word)| word),
        }
    }
}

impl<'a> Unit<'a> {
    /// The variables of the function that `call` is in and of each call inlined there, innermost first.
    pub fn locals(self, call: &Call, memory: &dyn Memory) -> Vec<Vec<(Entry<'a>, Storage)>> {
        let scopes = self.scopes_at(call.address);
        let mut evaluator = Evaluator { call, memory, frame_base: None };
        evaluator.frame_base = scopes.first().and_then(|function| evaluator.frame_base(function));
        let mut position = self.position(call.address);
        let locals = |scope: &Entry<'a>| {
            let line = std::mem::replace(&mut position, scope.call_position()).map_or(0, |at| at.line);
            // A slot holds what an earlier call left there until its declaration is reached.
            let has_begun = |variable: &Entry| {
                let is_tracked =
                    variable.raw.attr(gimli::DW_AT_location).is_some_and(|at| at.exprloc_value().is_none());
                is_tracked
                    || line == 0
                    || variable.tag() == gimli::DW_TAG_formal_parameter
                    || variable.declaration_line().is_none_or(|declared| declared <= line.into())
            };
            let variables = variables_in(scope, call.address).filter(has_begun).take(MOST_VARIABLES);
            variables.filter_map(|variable| Some((variable.clone(), evaluator.storage(&variable)?))).collect()
        };
        scopes.iter().rev().map(locals).collect()
    }
}

/// Those of `scope` itself, and of its blocks that hold `address`.
fn variables_in<'a>(scope: &Entry<'a>, address: u64) -> impl Iterator<Item = Entry<'a>> + use<'a> {
    const WANTED: &[DwTag] = &[
        gimli::DW_TAG_variable,
        gimli::DW_TAG_formal_parameter,
        gimli::DW_TAG_lexical_block,
        gimli::DW_TAG_inlined_subroutine,
        gimli::DW_TAG_subprogram,
        gimli::DW_TAG_structure_type,
        gimli::DW_TAG_class_type,
    ];
    let mut open = 0;
    scope.descendants(WANTED).filter_map(move |(depth, entry)| {
        if depth > open + 1 {
            return None;
        }
        let is_block = entry.tag() == gimli::DW_TAG_lexical_block;
        let is_entered = is_block
            && (entry.ranges().next().is_none() || entry.ranges().any(|range| range.contains(&address)));
        open = if is_entered { depth } else { depth - 1 };
        matches!(entry.tag(), gimli::DW_TAG_variable | gimli::DW_TAG_formal_parameter).then_some(entry)
    })
}

struct Evaluator<'c> {
    call: &'c Call,
    memory: &'c dyn Memory,
    frame_base: Option<u64>,
}

impl Evaluator<'_> {
    fn frame_base(&self, function: &Entry) -> Option<u64> {
        match self.pieces(function, gimli::DW_AT_frame_base)?.first()?.location {
            Location::Address { address } => Some(address),
            Location::Register { register } => self.call.registers.get(register),
            _ => None,
        }
    }

    fn storage(&self, variable: &Entry) -> Option<Storage> {
        let pieces = self.pieces(variable, gimli::DW_AT_location)?;
        if let [Piece { size_in_bits: None, location: Location::Address { address }, .. }] = pieces[..] {
            return Some(Storage::At(address));
        }
        let (mut words, mut offset) = (Vec::new(), 0u64);
        for piece in pieces {
            let word = match piece.location {
                Location::Address { address } => self.memory.word(address),
                Location::Register { register } => self.call.registers.get(register),
                Location::Value { value } => value.to_u64(u64::MAX).ok(),
                _ => None,
            };
            words.extend(word.map(|word| (offset, word)));
            offset = offset.checked_add(piece.size_in_bits.unwrap_or(0) / 8)?;
        }
        Some(Storage::Words(words))
    }

    fn pieces(&self, entry: &Entry, attribute: DwAt) -> Option<Vec<Piece<Bytes>>> {
        let (call, unit) = (self.call, entry.unit.raw());
        let mut evaluation = expression_at(entry, attribute, call.address)?.evaluation(unit.encoding());
        evaluation.set_max_iterations(MOST_OPERATIONS);
        let mut state = evaluation.evaluate();
        loop {
            state = match state.ok()? {
                EvaluationResult::Complete => return Some(evaluation.result()),
                EvaluationResult::RequiresMemory { address, size: 8, .. } => {
                    evaluation.resume_with_memory(Value::Generic(self.memory.word(address)?))
                }
                EvaluationResult::RequiresRegister { register, .. } => {
                    evaluation.resume_with_register(Value::Generic(call.registers.get(register)?))
                }
                EvaluationResult::RequiresFrameBase => evaluation.resume_with_frame_base(self.frame_base?),
                EvaluationResult::RequiresCallFrameCfa => evaluation.resume_with_call_frame_cfa(call.base),
                EvaluationResult::RequiresRelocatedAddress(address) => {
                    evaluation.resume_with_relocated_address(address.wrapping_add(call.bias))
                }
                EvaluationResult::RequiresIndexedAddress { index, relocate: true } => {
                    evaluation.resume_with_indexed_address(unit.address(index).ok()?.wrapping_add(call.bias))
                }
                _ => return None,
            };
        }
    }
}

fn expression_at(entry: &Entry, attribute: DwAt, address: u64) -> Option<Expression<Bytes>> {
    let (value, unit) = (entry.raw.attr_value(attribute)?, entry.unit.raw());
    if let Some(expression) = value.exprloc_value() {
        return Some(expression);
    }
    let mut list = if entry.unit.data.home == Home::Split {
        unit.attr_locations(value).ok()??
    } else {
        let lists = entry.unit.info.locations();
        let offset = match value {
            gimli::AttributeValue::LocationListsRef(offset) => offset,
            gimli::AttributeValue::DebugLocListsIndex(index) => {
                lists.get_offset(unit.encoding(), unit.loclists_base, index).ok()?
            }
            _ => return None,
        };
        lists.locations(offset, unit.encoding(), unit.low_pc, &unit.dwarf.debug_addr, unit.addr_base).ok()?
    };
    let mut places = std::iter::from_fn(|| list.next().ok()?);
    places.find(|place| (place.range.begin..place.range.end).contains(&address)).map(|place| place.data)
}
