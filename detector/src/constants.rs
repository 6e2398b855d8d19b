//! Memory that is mapped from a file and cannot be written: tables, strings and virtual tables.
//!
//! Gives up: if the program makes it writable, the first write is not checked against the reads before it.

use std::ops::Range;

use vm::GuestAddr;

use crate::event::Event;

/// The mappings that a thread last found not to be constant, latest first.
#[derive(Default)]
pub(crate) struct Variable([Range<u64>; 4]);

impl Event<'_, '_> {
    /// Called before a read that emitted code could not clear.
    #[inline(always)]
    pub fn notice_constant(&mut self, address: u64) {
        if self.detector.races.may_be_constant(address)
            && !self.thread.variable.0.iter().any(|known| known.contains(&address))
        {
            self.ask_if_constant(address);
        }
    }

    #[inline(never)]
    fn ask_if_constant(&mut self, address: u64) {
        match self.guest.region_at(GuestAddr(address)) {
            Some((_, how)) if how.file_backed && !how.is_mutable() => {
                self.detector.races.make_constant(address)
            }
            Some((range, _)) => {
                self.thread.variable.0.rotate_right(1);
                self.thread.variable.0[0] = range.start.0..range.end.0;
            }
            None => {}
        }
    }
}
