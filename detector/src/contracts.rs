//! What the C library's memory and string functions read and write by contract.
//!
//! Invariant: an access is named only if a byte-by-byte implementation would make it, so a comparison or a
//! search ends with the element that decides it. Only a short `memcmp` counts for all its bytes.
//! Nothing here allocates or uses more than SSE2.
//! Gives up: a search that runs into unreadable memory names nothing, and case is folded for ASCII alone,
//! so in other 8-bit locales a comparison may count as shorter than it is.

mod functions;
mod hidden_state;
mod scan;
#[cfg(test)]
mod tests;

use race::emit::SHORT_RANGE;
use vm::memory::{self, Fault};
use vm::{AccessKind, GuestAddr};

pub(crate) use functions::FUNCTIONS;
pub(crate) use hidden_state::{HIDDEN_STATE, HIDDEN_STATE_READERS};
use scan::UNLIMITED;

/// The element that a function counts in. The value is its size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Unit {
    Byte = 1,
    Wide = 4,
}

/// Each is named after a function that has it, whose arguments it takes in the same order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Contract {
    Memcpy(Unit),
    Bcopy,
    Memccpy,
    Memset(Unit),
    Bzero,
    Memcmp(Unit),
    Memchr(Unit),
    Rawmemchr,
    Memrchr,
    Memmem,
    Strlen(Unit),
    Strnlen(Unit),
    Strcpy(Unit),
    Strncpy(Unit),
    Strlcpy(Unit),
    Strcat(Unit),
    Strncat(Unit),
    Strlcat(Unit),
    Strcmp(Unit),
    Strncmp(Unit),
    Strcasecmp,
    Strncasecmp,
    Strchr(Unit),
    Strstr(Unit),
    Strcasestr,
    Strspn,
    Strcspn,
}

impl Contract {
    /// Names the accesses of a call that is about to run: reads first, each with its length in bytes. No
    /// range is empty or reaches beyond user space.
    #[inline]
    pub(crate) fn accesses(self, args: &[u64; 6], visit: impl FnMut(AccessKind, GuestAddr, u64)) {
        // The call is about to meet the same fault, and that is the guest's to handle.
        let (Ok(()) | Err(Fault)) = self.interpret(args, &mut Call { unit: self.unit(), visit });
    }

    fn unit(self) -> Unit {
        use Contract::*;
        match self {
            Memcpy(unit) | Memset(unit) | Memcmp(unit) | Memchr(unit) | Strlen(unit) | Strnlen(unit)
            | Strcpy(unit) | Strncpy(unit) | Strlcpy(unit) | Strcat(unit) | Strncat(unit) | Strlcat(unit)
            | Strcmp(unit) | Strncmp(unit) | Strchr(unit) | Strstr(unit) => unit,
            Bcopy | Memccpy | Bzero | Rawmemchr | Memrchr | Memmem | Strcasecmp | Strncasecmp
            | Strcasestr | Strspn | Strcspn => Unit::Byte,
        }
    }

    #[inline]
    fn interpret(
        self,
        args: &[u64; 6],
        call: &mut Call<impl FnMut(AccessKind, GuestAddr, u64)>,
    ) -> Result<(), Fault> {
        let (unit, a, b, n) = (call.unit, GuestAddr(args[0]), GuestAddr(args[1]), args[2]);
        let sought = args[1] as u32;
        match self {
            Self::Memcpy(_) => call.copy(a, b, n),
            Self::Bcopy => call.copy(b, a, n),
            Self::Memccpy => {
                let (stop, limit) = (args[2] as u8, args[3]);
                call.copy(a, b, through(memory::find_either(b, [stop; 2], limit)?, limit));
            }
            Self::Memset(_) => call.fill(a, n),
            Self::Bzero => call.fill(a, args[1]),
            // It may read them all, and looking for the difference would cost more than checking them.
            Self::Memcmp(_) if unit.bytes(n) <= SHORT_RANGE => call.compare(a, b, n, n),
            Self::Memcmp(_) => {
                // The first byte that differs lies in the first element that does.
                let same = memory::common_prefix(a, b, unit.bytes(n), false)?;
                call.compare(a, b, unit.count(same), n);
            }
            Self::Memchr(_) => call.read(a, through(scan::find_either(unit, a, [sought; 2], n)?, n)),
            Self::Rawmemchr => call.read(a, scan::find_either(unit, a, [sought; 2], UNLIMITED)? + 1),
            Self::Memrchr => {
                let found = scan::find_last(a, sought as u8, n)?.unwrap_or(0);
                call.read(a + found, n - found);
            }
            Self::Memmem => {
                let (needle, lens) = (GuestAddr(args[2]), [args[1], args[3]]);
                if lens[1] <= lens[0] {
                    let read = scan::find_bytes(a, needle, lens)?;
                    call.read(a, read);
                    call.read(needle, lens[1]);
                }
            }
            Self::Strlen(_) => _ = call.string(a, UNLIMITED)?,
            Self::Strnlen(_) => _ = call.string(a, args[1])?,
            Self::Strcpy(_) => {
                let len = call.string(b, UNLIMITED)?;
                call.write(a, len + 1);
            }
            Self::Strncpy(_) => {
                call.string(b, n)?;
                call.fill(a, n);
            }
            Self::Strlcpy(_) => {
                let len = call.string(b, UNLIMITED)?;
                call.write(a, through(len, n));
            }
            Self::Strcat(_) => call.append(a, b, UNLIMITED)?,
            Self::Strncat(_) => call.append(a, b, n)?,
            Self::Strlcat(_) => {
                let (used, len) = (call.string(a, n)?, call.string(b, UNLIMITED)?);
                call.write(a + unit.bytes(used), through(len, n - used));
            }
            Self::Strcmp(_) => call.compare(a, b, scan::common_prefix(unit, a, b, UNLIMITED)?, UNLIMITED),
            Self::Strncmp(_) => call.compare(a, b, scan::common_prefix(unit, a, b, n)?, n),
            Self::Strcasecmp => call.compare(a, b, scan::caseless_prefix(a, b, UNLIMITED)?, UNLIMITED),
            Self::Strncasecmp => call.compare(a, b, scan::caseless_prefix(a, b, n)?, n),
            Self::Strchr(_) => call.read(a, scan::find_either(unit, a, [sought, 0], UNLIMITED)? + 1),
            Self::Strstr(_) | Self::Strcasestr => {
                let [haystack, needle] = scan::find_string(unit, a, b, self == Self::Strcasestr)?;
                call.read(a, haystack);
                call.read(b, needle);
            }
            Self::Strspn | Self::Strcspn => {
                call.read(a, scan::span(a, b, self == Self::Strspn)? + 1);
                call.string(b, UNLIMITED)?;
            }
        }
        Ok(())
    }
}

impl Unit {
    fn bytes(self, count: u64) -> u64 {
        count.saturating_mul(self as u64)
    }

    fn count(self, bytes: u64) -> u64 {
        bytes >> (self as u64).trailing_zeros()
    }
}

/// How many elements are read by a search that stops at `index`, or after `limit` of them.
fn through(index: u64, limit: u64) -> u64 {
    index.saturating_add(1).min(limit)
}

/// Turns counts of elements into accesses.
struct Call<V> {
    unit: Unit,
    visit: V,
}

impl<V: FnMut(AccessKind, GuestAddr, u64)> Call<V> {
    fn access(&mut self, kind: AccessKind, at: GuestAddr, count: u64) {
        const USER_SPACE_END: u64 = 1 << 47;
        let len = self.unit.bytes(count);
        if len != 0 && at.0.saturating_add(len) <= USER_SPACE_END {
            (self.visit)(kind, at, len);
        }
    }

    fn read(&mut self, at: GuestAddr, count: u64) {
        self.access(AccessKind::Read, at, count);
    }

    fn write(&mut self, at: GuestAddr, count: u64) {
        self.access(AccessKind::Write, at, count);
    }

    fn fill(&mut self, at: GuestAddr, count: u64) {
        self.write(at, self.unit.count(scan::reachable([at], self.unit.bytes(count))));
    }

    fn copy(&mut self, to: GuestAddr, from: GuestAddr, count: u64) {
        let count = self.unit.count(scan::reachable([to, from], self.unit.bytes(count)));
        self.read(from, count);
        self.write(to, count);
    }

    fn compare(&mut self, a: GuestAddr, b: GuestAddr, same: u64, limit: u64) {
        self.read(a, through(same, limit));
        self.read(b, through(same, limit));
    }

    /// Reads a string with its terminator, or `limit` elements of it, and returns its length.
    fn string(&mut self, at: GuestAddr, limit: u64) -> Result<u64, Fault> {
        let len = scan::find_either(self.unit, at, [0; 2], limit)?;
        self.read(at, through(len, limit));
        Ok(len)
    }

    fn append(&mut self, to: GuestAddr, from: GuestAddr, limit: u64) -> Result<(), Fault> {
        let (used, len) = (self.string(to, UNLIMITED)?, self.string(from, limit)?);
        self.write(to + self.unit.bytes(used), len + 1);
        Ok(())
    }
}
