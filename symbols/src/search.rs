//! Names an address by finding a way to it from the variables of running calls.
//!
//! Invariant: a name is given only if following it through the program's memory, as that is now, ends at the
//! address. The search is breadth first, so of one call's names the shortest wins.
//! Gives up: memory that is reached only through `void *`, an integer or a union, or beyond the budgets below.

use std::collections::VecDeque;
use std::ops::Range;
use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::dwarf::{Entry, Language, Manner, Pointer, Storage, Type, TypeId};
use crate::expression::{Expression, Step};
use crate::{Memory, Name, Sought, describe};

/// How many pointers are read from one call's variables, and in all.
const POINTERS_PER_CALL: usize = 4096;
const POINTERS_IN_ALL: usize = 16384;
/// Nobody would recognise the hundredth node of a list by its path.
const LONGEST_PATH: usize = 12;

/// A block that holds fewer structures of one type may be one larger structure that starts with that type.
const SURE_ARRAY: u64 = 8;

/// A variable of a running call, or a global that its code mentions.
#[derive(Clone)]
pub struct Root<'a> {
    object: Object<'a>,
}

#[derive(Clone)]
struct Object<'a> {
    expression: Expression,
    of_type: Type<'a>,
    storage: Storage,
    /// `expression` only leads to it, through pointers that have no name.
    is_owned: bool,
}

impl<'a> Root<'a> {
    pub(crate) fn new(name: String, variable: &Entry<'a>, storage: Storage) -> Option<Self> {
        let of_type = variable.type_of()?;
        let is_closure = matches!(&*name, "this" | "__closure")
            && of_type.target().is_some_and(|target| target.is_closure());
        // The compiler's own, such as the `__for_range` of a loop.
        if name.starts_with("__") && !is_closure {
            return None;
        }
        let root = if is_closure { String::new() } else { name };
        let expression =
            Expression { root, steps: Vec::new(), is_rust: variable.unit.language() == Some(Language::Rust) };
        Some(Self { object: Object { expression, of_type, storage, is_owned: false } })
    }
}

/// How well a name says what is at the address, worst first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Quality {
    /// A pointer of no use leads to the block, as a thread's `void *arg` does.
    Untyped,
    /// It names a container that has the block.
    Owner,
    /// Such as `*counter`, or an element of what may be no array.
    Vague,
    Exact,
}

/// The search for one address. Each `T` labels the variables of one call.
pub struct Search<'a, 'm, T> {
    address: u64,
    sought: Sought,
    block: Option<Range<u64>>,
    memory: &'m dyn Memory,
    pointers: FxHashMap<TypeId, Rc<[Pointer<'a>]>>,
    visited: FxHashSet<(u64, TypeId)>,
    budget: usize,
    best: Option<(Quality, Name, T)>,
}

impl<'a, 'm, T: Clone> Search<'a, 'm, T> {
    pub fn new(address: u64, sought: Sought, memory: &'m dyn Memory) -> Self {
        let (pointers, visited) = Default::default();
        Self {
            address,
            sought,
            block: memory.block_at(address),
            memory,
            pointers,
            visited,
            budget: POINTERS_IN_ALL,
            best: None,
        }
    }

    /// Whether no further variables could give a better name.
    pub fn is_over(&self) -> bool {
        self.budget == 0 || matches!(self.best, Some((Quality::Exact, ..)))
    }

    pub fn finish(self) -> Option<(Name, T)> {
        self.best.map(|(_, name, label)| (name, label))
    }

    /// Looks for the address in the variables themselves.
    pub fn look_in(&mut self, roots: &[Root<'a>], label: &T) {
        roots.iter().for_each(|root| self.try_object(&root.object, label));
    }

    /// Looks in the variables, and in all that they point to.
    pub fn look_from(&mut self, roots: &[Root<'a>], label: &T) {
        self.look_in(roots, label);
        let floor = self.budget.saturating_sub(POINTERS_PER_CALL);
        let mut queue: VecDeque<_> = roots.iter().map(|root| root.object.clone()).collect();
        while let Some(object) = queue.pop_front() {
            for pointer in self.pointers_of(&object.of_type).iter() {
                if self.budget <= floor || self.is_over() {
                    return;
                }
                self.budget -= 1;
                if let Some(value) =
                    object.storage.word(pointer.offset, self.memory).filter(|&value| value != 0)
                {
                    self.follow(&object, pointer, value, label, &mut queue);
                }
            }
        }
    }

    fn pointers_of(&mut self, of_type: &Type<'a>) -> Rc<[Pointer<'a>]> {
        self.pointers.entry(of_type.id()).or_insert_with(|| of_type.pointers().into()).clone()
    }

    fn follow(
        &mut self,
        from: &Object<'a>,
        pointer: &Pointer<'a>,
        value: u64,
        label: &T,
        queue: &mut VecDeque<Object<'a>>,
    ) {
        let way = from.expression.then(if from.is_owned { &[] } else { &pointer.steps });
        let is_owned = from.is_owned || pointer.manner == Manner::Private || way.steps.len() >= LONGEST_PATH;
        if self.block.as_ref().is_some_and(|block| block.start == value) {
            self.offer_owner(if is_owned { Quality::Owner } else { Quality::Untyped }, &way, label);
        }
        let Some(target) = &pointer.target else { return };
        let size = target.size().unwrap_or(0);
        if size == 0 || !self.visited.insert((value, target.id())) && pointer.manner != Manner::Elements {
            return;
        }
        let count = if pointer.manner != Manner::Elements && (is_owned || target.has_virtual_functions()) {
            1
        } else {
            self.count(pointer.manner, &way, value, size)
        };
        let element = |index: u64| {
            let step = match pointer.manner {
                _ if is_owned => None,
                Manner::Reference => None,
                Manner::Single => Some(Step::Follow),
                Manner::Pointer if index == 0 && (count == 1 || target.is_structure()) => Some(Step::Follow),
                _ => Some(Step::Index(index)),
            };
            let storage = Storage::At(value.wrapping_add(index * size));
            Object { expression: way.then(step.as_slice()), of_type: target.clone(), storage, is_owned }
        };
        if let Some(index) = self.address.checked_sub(value).map(|offset| offset / size) {
            let is_flexible =
                self.block.as_ref().is_some_and(|block| block.start == value) && target.is_flexible();
            if is_flexible || index < count {
                let index = if is_flexible { 0 } else { index };
                let is_guess = pointer.manner == Manner::Pointer
                    && index > 0
                    && count < SURE_ARRAY
                    && target.is_structure();
                self.try_part(&element(index), is_guess, label);
            }
        }
        if !self.pointers_of(target).is_empty() {
            queue.extend((0..count).take(POINTERS_PER_CALL.saturating_sub(queue.len())).map(element));
        }
    }

    /// How many objects of `size` bytes a pointer leads to.
    fn count(&self, manner: Manner, way: &Expression, value: u64, size: u64) -> u64 {
        let is_one = matches!(manner, Manner::Reference | Manner::Single)
            || way.steps.is_empty() && matches!(&*way.root, "this" | "self" | "");
        let block = (!is_one).then(|| self.memory.block_at(value)).flatten();
        let Some(block) = block else { return 1 };
        let length = block.end.saturating_sub(value);
        // A pointer into a block is more often to a field than to the rest of an array.
        let is_array = manner == Manner::Elements || block.start == value && length.is_multiple_of(size);
        if is_array { (length / size).max(1) } else { 1 }
    }

    fn try_object(&mut self, object: &Object<'a>, label: &T) {
        if let Storage::At(start) = object.storage
            && self.address.wrapping_sub(start) < object.of_type.size().unwrap_or(0)
        {
            self.try_part(object, false, label);
        }
    }

    fn try_part(&mut self, object: &Object<'a>, is_guess: bool, label: &T) {
        let Storage::At(start) = object.storage else { return };
        if object.is_owned {
            return self.offer_owner(Quality::Owner, &object.expression, label);
        }
        let part = object.of_type.part(self.address - start, self.sought);
        let whole = object.expression.then(&part.steps);
        let quality = if is_guess || whole.is_pointee() { Quality::Vague } else { Quality::Exact };
        let sought = self.sought;
        self.offer(quality, label, || describe::name(&object.expression, &part, sought));
    }

    fn offer_owner(&mut self, quality: Quality, owner: &Expression, label: &T) {
        self.offer(quality, label, || Name {
            expression: owner.clone().pointer().to_string(),
            is_owner: true,
            ..Name::default()
        });
    }

    fn offer(&mut self, quality: Quality, label: &T, name: impl FnOnce() -> Name) {
        if self.best.as_ref().is_none_or(|(best, ..)| quality > *best) {
            let name = name();
            // A closure itself has no name.
            if !name.expression.trim_start_matches('*').is_empty() {
                self.best = Some((quality, name, label.clone()));
            }
        }
    }
}
