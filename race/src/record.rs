//! One access to some bytes of an 8-byte granule, in one word.
//!
//! | Bits | 0-31 | 32-39 | 40 | 41-63 |
//! | --- | --- | --- | --- | --- |
//! | | [`Epoch`] | bytes | more | context |
//!
//! No thread has slot 0. With a clock of zero it is the empty record, which every thread is ordered
//! after; with any other it is a [`Special`], which none is, so that emitted code stops at it.

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    Read,
    Write,
}

impl Kind {
    pub(crate) fn other(self) -> Self {
        if self == Self::Read { Self::Write } else { Self::Read }
    }
}

/// The caller's name for an instruction and its call stack: from 1 to one less than [`Context::LIMIT`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Context(pub u32);

impl Context {
    pub const LIMIT: u32 = (1 << (64 - CONTEXT_SHIFT)) - 1;
}

/// By an epoch's lowest bit, how many of its bits are below its clock.
const CLOCK_SHIFTS: [u32; 2] = [6, 14];
/// By an epoch's lowest bit, its bits that hold twice its slot.
pub(crate) const SLOT_MASKS: [u32; 2] = [(1 << CLOCK_SHIFTS[0]) - 2, (1 << CLOCK_SHIFTS[1]) - 2];
/// What a tick adds to an epoch of one of the first slots.
pub(crate) const SHORT_TICK: u32 = 1 << CLOCK_SHIFTS[0];
const FIRST_SLOTS: usize = 1 << (CLOCK_SHIFTS[0] - 1);
pub(crate) const SLOTS: usize = 1 << (CLOCK_SHIFTS[1] - 1);
/// A special record has its tag here, and only zeros below.
pub(crate) const TAG_SHIFT: u32 = 14;
pub(crate) const BYTES_SHIFT: u32 = 32;
pub(crate) const MORE_BIT: u32 = 40;
pub(crate) const CONTEXT_SHIFT: u32 = 41;

/// A slot and its clock. Two epochs of one slot compare as their clocks do.
///
/// The first 32 slots have clocks of 26 bits, and the rest of 18; the lowest bit says which. A program with
/// few threads so seldom uses a slot up, which would widen every vector clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Epoch(pub(crate) u32);

impl Epoch {
    pub(crate) fn new(slot: usize, clock: u32) -> Self {
        let long = usize::from(slot >= FIRST_SLOTS);
        Self(clock << CLOCK_SHIFTS[long] | (slot << 1 | long) as u32)
    }

    #[inline(always)]
    fn form(self) -> usize {
        self.0 as usize & 1
    }

    #[inline(always)]
    pub(crate) fn is_short(self) -> bool {
        self.form() == 0
    }

    #[inline(always)]
    pub(crate) fn slot(self) -> usize {
        (self.0 & SLOT_MASKS[self.form()]) as usize / 2 % SLOTS
    }

    #[inline(always)]
    pub(crate) fn clock(self) -> u32 {
        self.0 >> CLOCK_SHIFTS[self.form()]
    }

    /// The slot's next epoch, unless its clock has run out or reached `limit`.
    #[inline(always)]
    pub(crate) fn next(self, limit: u32) -> Option<Self> {
        self.0.checked_add(1 << CLOCK_SHIFTS[self.form()]).filter(|_| self.clock() < limit).map(Self)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Special {
    /// Stands for several records, and has all their bytes.
    Set = 1,
    /// The bytes hold a synchronisation object.
    Mark = 2,
    /// The bytes were freed. The read record, with no bytes, says by whom.
    Freed = 3,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Record(pub u64);

const _: () = assert!(size_of::<Record>() == 8);

impl Record {
    pub const EMPTY: Self = Self(0);
    /// The set of readers of memory that cannot be written. It has no records, and counts as having any.
    pub const EVERYONE: Self = Self((Special::Set as u64) << TAG_SHIFT | 0xff << BYTES_SHIFT);

    #[inline]
    pub fn new(epoch: Epoch, bytes: u8, context: Context) -> Self {
        Self(u64::from(epoch.0) | u64::from(bytes) << BYTES_SHIFT | u64::from(context.0) << CONTEXT_SHIFT)
    }

    pub fn special(what: Special, bytes: u8) -> Self {
        Self::new(Epoch((what as u32) << TAG_SHIFT), bytes, Context(0))
    }

    /// A copy of what a set says of one thread, kept where emitted code looks first.
    pub fn reminder(epoch: Epoch, bytes: u8) -> Self {
        Self::new(epoch, bytes, Context(0)).with_more(true)
    }

    /// The offset's low bits go where the context would, and its high bits above the tag.
    pub fn set(offset: u64, bytes: u8) -> Self {
        let high = (offset >> (64 - CONTEXT_SHIFT)) << (TAG_SHIFT + 2);
        Self(Self::special(Special::Set, bytes).0 | high | offset << CONTEXT_SHIFT)
    }

    #[inline]
    pub fn is_collectable(self) -> bool {
        self.is(Special::Set) && self != Self::EVERYONE
    }

    #[inline]
    pub fn set_offset(self) -> u64 {
        u64::from(self.epoch().0 >> (TAG_SHIFT + 2)) << (64 - CONTEXT_SHIFT) | u64::from(self.context().0)
    }

    #[inline]
    pub fn is(self, what: Special) -> bool {
        self.0 as u16 == (what as u16) << TAG_SHIFT
    }

    #[inline]
    pub fn is_special(self) -> bool {
        self.0.is_multiple_of(1 << TAG_SHIFT) && self.epoch().0 != 0
    }

    /// Whether it says nothing of its own: it is empty or a reminder.
    #[inline]
    pub fn is_void(self) -> bool {
        self.bytes() == 0 || self.context().0 == 0 && !self.is_special()
    }

    #[inline]
    pub fn epoch(self) -> Epoch {
        Epoch(self.0 as u32)
    }

    #[inline]
    pub fn bytes(self) -> u8 {
        (self.0 >> BYTES_SHIFT) as u8
    }

    #[inline]
    pub fn context(self) -> Context {
        Context((self.0 >> CONTEXT_SHIFT) as u32)
    }

    /// Whether the cell's second record of this kind is in use.
    #[inline]
    pub fn more(self) -> bool {
        self.0 >> MORE_BIT & 1 == 1
    }

    #[inline]
    pub fn with_more(self, more: bool) -> Self {
        Self(self.0 & !(1 << MORE_BIT) | u64::from(more) << MORE_BIT)
    }

    #[inline]
    pub fn with(self, bytes: u8) -> Self {
        Self(self.0 | u64::from(bytes) << BYTES_SHIFT)
    }

    #[inline]
    pub fn without(self, bytes: u8) -> Self {
        Self(self.0 & !(u64::from(bytes) << BYTES_SHIFT))
    }

    /// Whether two records have the same epoch and the same "more".
    #[inline(always)]
    pub fn is_timed_like(self, other: Self) -> bool {
        (self.0 ^ other.0) & (1 << MORE_BIT | u64::from(u32::MAX)) == 0
    }

    #[inline(always)]
    pub fn has_epoch_and_bytes_of(self, other: Self) -> bool {
        (self.0 ^ other.0) << (64 - MORE_BIT) == 0
    }

    /// Whether an access of `bytes` in `epoch` would add nothing.
    #[inline]
    pub fn covers(self, epoch: Epoch, bytes: u8) -> bool {
        self.epoch() == epoch && self.bytes() & bytes == bytes
    }
}

/// The bytes of the granule at `granule` that lie in `start..end`, which must overlap it.
#[inline]
pub(crate) fn bytes_within(granule: u64, start: u64, end: u64) -> u8 {
    (0xff << start.saturating_sub(granule)) & (0xff >> (granule + 8).saturating_sub(end))
}
