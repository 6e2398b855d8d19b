//! System calls as data: whether each may block, the memory it touches, what it does to descriptors.
//!
//! Invariant: every x86-64 call up to Linux 6.18 has a row, and a row leaves out what it cannot be sure
//! of, since an access that is missed hides a race but one that is invented reports a false one.
//! Gives up: memory that the kernel touches outside the call (AIO, `io_uring`, `rseq`, robust lists),
//! futex and thread-id words, and the buffers of `ioctl` and similar commands that are not listed.

mod accesses;
mod commands;
mod descriptors;
mod layout;
mod rows;
#[cfg(test)]
mod tests;

use crate::AccessKind;
use accesses::{Buffer, Shape, When};
pub use descriptors::DescriptorEffect;
use descriptors::Role;

/// The position of an argument, from 0.
type Arg = u8;

/// Completes a row whose meaning depends on a command or on flags.
type Refinement = fn(Syscall, &[u64; 6]) -> Syscall;

#[derive(Clone, Copy, Debug)]
pub struct Syscall {
    number: u16,
    name: &'static str,
    blocking: Blocking,
    buffers: [Option<Buffer>; 5],
    roles: [Option<Role>; 2],
    refinement: Option<Refinement>,
}

/// Whether a call may wait for another thread or process, or for time to pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Blocking {
    Never,
    Always,
    /// Unless the descriptor in the argument at this position is a regular file.
    OnDescriptor(usize),
}

static BY_NUMBER: [Option<&Syscall>; 512] = {
    let mut index = [None; 512];
    let mut position = 0;
    while position < rows::ROWS.len() {
        let row = &rows::ROWS[position];
        assert!(index[row.number as usize].is_none(), "a system call has two rows");
        index[row.number as usize] = Some(row);
        position += 1;
    }
    index
};

pub fn describe(number: u64) -> Option<&'static Syscall> {
    *BY_NUMBER.get(number as usize)?
}

impl Syscall {
    pub fn name(&self) -> &'static str {
        self.name
    }

    pub fn blocking(&self, args: &[u64; 6]) -> Blocking {
        self.refined(args).blocking
    }

    fn refined(&self, args: &[u64; 6]) -> Self {
        self.refinement.map_or(*self, |refine| refine(*self, args))
    }
}

/// The vocabulary of the rows.
impl Syscall {
    const fn new(number: u16, name: &'static str) -> Self {
        Self {
            number,
            name,
            blocking: Blocking::Never,
            buffers: [None; 5],
            roles: [None; 2],
            refinement: None,
        }
    }

    const fn may_block(self) -> Self {
        Self { blocking: Blocking::Always, ..self }
    }

    const fn may_block_on(self, descriptor: Arg) -> Self {
        Self { blocking: Blocking::OnDescriptor(descriptor as usize), ..self }
    }

    const fn refined_by(self, refinement: Refinement) -> Self {
        Self { refinement: Some(refinement), ..self }
    }

    /// Reads a path or another C string.
    const fn string(self, pointer: Arg) -> Self {
        self.buffer(pointer, Shape::String, AccessKind::Read, When::Attempted)
    }

    const fn reads(self, pointer: Arg, shape: Shape) -> Self {
        self.buffer(pointer, shape, AccessKind::Read, When::Accepted)
    }

    const fn writes(self, pointer: Arg, shape: Shape) -> Self {
        self.writes_if(When::Succeeded, pointer, shape)
    }

    const fn writes_if(self, when: When, pointer: Arg, shape: Shape) -> Self {
        self.buffer(pointer, shape, AccessKind::Write, when)
    }

    const fn updates(self, pointer: Arg, shape: Shape) -> Self {
        self.reads(pointer, shape).writes(pointer, shape)
    }

    const fn buffer(mut self, pointer: Arg, shape: Shape, kind: AccessKind, when: When) -> Self {
        push(&mut self.buffers, Buffer { pointer, shape, kind, when });
        self
    }

    const fn uses(self, descriptor: Arg) -> Self {
        self.role(Role::Uses(descriptor))
    }

    const fn sends_to(self, descriptor: Arg) -> Self {
        self.role(Role::Sends(descriptor))
    }

    const fn receives_from(self, descriptor: Arg) -> Self {
        self.role(Role::Receives(descriptor, When::Succeeded))
    }

    const fn opens(self) -> Self {
        self.role(Role::Opens)
    }

    const fn role(mut self, role: Role) -> Self {
        push(&mut self.roles, role);
        self
    }
}

const fn push<T: Copy>(slots: &mut [Option<T>], item: T) {
    let mut free = 0;
    while slots[free].is_some() {
        free += 1;
    }
    slots[free] = Some(item);
}
