//! Small numbers for places in guest code, which emitted code passes to the engine.
//!
//! Invariant: equal sites get one id for the life of the process, so stacks outlive translations.

use std::io;
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;

use rustc_hash::FxHashMap;

use crate::gate::ARGUMENT_LIMIT;
use crate::host::region::Region;
use crate::lock;
use crate::{AccessKind, GuestAddr};

/// Whether the tool sees what a piece of code does. Calls and jumps inherit it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Mode {
    Observed,
    /// Inside an opaque hook: no checks and no further hooks.
    Quiet,
}

impl Mode {
    pub fn from_bit(bit: u64) -> Self {
        if bit & 1 == 0 { Self::Observed } else { Self::Quiet }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    /// A call, a system call, or any other instruction that only needs to be named.
    Plain,
    Read,
    Write,
    /// The entry of a hooked function.
    Hook,
    /// The frame at which a stack starts. It is no place in the code.
    Boundary,
}

impl Role {
    #[inline]
    pub fn access_kind(self) -> AccessKind {
        if self == Self::Write { AccessKind::Write } else { AccessKind::Read }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Site {
    pub pc: GuestAddr,
    pub mode: Mode,
    pub role: Role,
    /// The bytes accessed, or for a hook 1 if it wants the function's return.
    pub size: u16,
    /// The tool's own word for this access or hook.
    pub tag: u32,
    /// The access may be checked in a run.
    pub deferrable: bool,
}

impl Site {
    pub fn plain(pc: GuestAddr, mode: Mode) -> Self {
        Self { pc, mode, role: Role::Plain, size: 0, tag: 0, deferrable: false }
    }

    fn pack(self) -> [u64; 2] {
        let small = self.mode as u64
            | u64::from(self.deferrable) << 1
            | (self.role as u64) << 8
            | u64::from(self.size) << 16;
        [self.pc.0, small | u64::from(self.tag) << 32]
    }

    #[inline]
    fn unpack([pc, rest]: [u64; 2]) -> Self {
        let role = match (rest >> 8) as u8 {
            0 => Role::Plain,
            1 => Role::Read,
            2 => Role::Write,
            3 => Role::Hook,
            _ => Role::Boundary,
        };
        let (size, tag) = ((rest >> 16) as u16, (rest >> 32) as u32);
        Self { pc: GuestAddr(pc), mode: Mode::from_bit(rest), role, size, tag, deferrable: rest & 2 != 0 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct SiteId(pub u32);

impl SiteId {
    pub const BOUNDARY: Self = Self(0);
}

pub(crate) struct Sites {
    table: Region,
    ids: Mutex<FxHashMap<[u64; 2], SiteId>>,
}

impl Sites {
    pub fn new() -> io::Result<Self> {
        let sites = Self { table: Region::new(u64::from(ARGUMENT_LIMIT) * 16)?, ids: Mutex::default() };
        sites.intern(Site { role: Role::Boundary, ..Site::plain(GuestAddr(0), Mode::Observed) });
        Ok(sites)
    }

    pub fn intern(&self, site: Site) -> SiteId {
        let mut ids = lock(&self.ids);
        let (next, words) = (ids.len(), site.pack());
        *ids.entry(words).or_insert_with(|| {
            self.table.words()[next * 2].store(words[0], Relaxed);
            self.table.words()[next * 2 + 1].store(words[1], Relaxed);
            SiteId(next as u32)
        })
    }

    #[inline]
    pub fn get(&self, id: SiteId) -> Site {
        let words = &self.table.words()[id.0 as usize * 2..][..2];
        Site::unpack([words[0].load(Relaxed), words[1].load(Relaxed)])
    }
}
