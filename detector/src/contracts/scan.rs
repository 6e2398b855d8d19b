//! Searches of guest memory that find where a library function will stop.
//!
//! Invariant: a search touches no page that the function need not touch, and its time follows the elements
//! that it passes, whatever the limit.

use vm::GuestAddr;
use vm::memory::{self, Fault};

use super::Unit;

pub(super) const UNLIMITED: u64 = u64::MAX;

const PAGE: u64 = 4096;
/// Divides a page, so an aligned chunk is readable if any byte of it is.
const CHUNK: usize = 64;

/// Reads elements in order, a chunk at a time.
struct Cursor {
    unit: Unit,
    fold_case: bool,
    unread: GuestAddr,
    chunk: [u8; CHUNK],
    used: usize,
}

impl Cursor {
    fn new(unit: Unit, from: GuestAddr, fold_case: bool) -> Self {
        Self { unit, fold_case, unread: from, chunk: [0; CHUNK], used: CHUNK }
    }

    #[inline]
    fn byte(&mut self) -> Result<u8, Fault> {
        if self.used >= CHUNK {
            let skipped = self.unread.0 % CHUNK as u64;
            memory::read(self.unread - skipped, &mut self.chunk)?;
            self.unread = self.unread - skipped + CHUNK as u64;
            self.used = skipped as usize;
        }
        self.used += 1;
        Ok(self.chunk[self.used - 1])
    }

    #[inline]
    fn element(&mut self) -> Result<u32, Fault> {
        Ok(match self.unit {
            Unit::Byte if self.fold_case => self.byte()?.to_ascii_lowercase().into(),
            Unit::Byte => self.byte()?.into(),
            Unit::Wide => u32::from_le_bytes([self.byte()?, self.byte()?, self.byte()?, self.byte()?]),
        })
    }
}

/// How many times in a row `goes_on` holds, up to `limit`.
fn count_while(limit: u64, mut goes_on: impl FnMut() -> Result<bool, Fault>) -> Result<u64, Fault> {
    let mut count = 0;
    while count < limit && goes_on()? {
        count += 1;
    }
    Ok(count)
}

/// Cuts a wild `len` down to what lies before the first unreadable page, where the function will stop.
#[inline]
pub(super) fn reachable<const N: usize>(starts: [GuestAddr; N], len: u64) -> u64 {
    // Checking this much in vain costs little.
    const HARMLESS: u64 = 64 << 10;
    if len <= HARMLESS { len } else { probe(&starts, len) }
}

#[cold]
fn probe(starts: &[GuestAddr], len: u64) -> u64 {
    // Reading a fresh page before the function writes it takes a second page fault, so a likely length is
    // believed if its last byte is there.
    const LIKELY: u64 = 256 << 20;
    let readable = |at: GuestAddr| memory::read(at, &mut [0]).is_ok();
    let all_readable = |offset: u64| starts.iter().all(|&start| readable(start + offset));
    if len <= LIKELY && all_readable(len - 1) {
        return len;
    }
    let mut done = 0;
    while done < len && all_readable(done) {
        done += starts.iter().map(|&start| PAGE - (start + done).0 % PAGE).fold(PAGE, u64::min);
    }
    done.min(len)
}

/// The index of the first element that is either of `sought`, or `limit` if that is less.
#[inline]
pub(super) fn find_either(unit: Unit, from: GuestAddr, sought: [u32; 2], limit: u64) -> Result<u64, Fault> {
    match unit {
        Unit::Byte => memory::find_either(from, sought.map(|value| value as u8), limit),
        Unit::Wide => {
            let mut cursor = Cursor::new(unit, from, false);
            count_while(limit, || Ok(!sought.contains(&cursor.element()?)))
        }
    }
}

/// The index of the last `sought` among `len` bytes.
pub(super) fn find_last(from: GuestAddr, sought: u8, len: u64) -> Result<Option<u64>, Fault> {
    let (mut chunk, mut left) = ([0; CHUNK], len);
    while left > 0 {
        let size = left.min((from + (left - 1)).0 % CHUNK as u64 + 1);
        left -= size;
        let bytes = &mut chunk[..size as usize];
        memory::read(from + left, bytes)?;
        if let Some(index) = bytes.iter().rposition(|&byte| byte == sought) {
            return Ok(Some(left + index as u64));
        }
    }
    Ok(None)
}

/// How many elements two strings have in common, up to `limit` and without the terminator.
#[inline]
pub(super) fn common_prefix(unit: Unit, a: GuestAddr, b: GuestAddr, limit: u64) -> Result<u64, Fault> {
    match unit {
        Unit::Byte => memory::common_prefix(a, b, limit, true),
        Unit::Wide => same_elements([a, b].map(|from| Cursor::new(unit, from, false)), limit, true),
    }
}

pub(super) fn caseless_prefix(a: GuestAddr, b: GuestAddr, limit: u64) -> Result<u64, Fault> {
    same_elements([a, b].map(|from| Cursor::new(Unit::Byte, from, true)), limit, true)
}

fn same_elements([mut a, mut b]: [Cursor; 2], limit: u64, nul_ends: bool) -> Result<u64, Fault> {
    count_while(limit, || {
        let element = a.element()?;
        Ok(element == b.element()? && !(nul_ends && element == 0))
    })
}

/// How many bytes at the start of `string` are `inside` the string `set`, or else outside it.
pub(super) fn span(string: GuestAddr, set: GuestAddr, inside: bool) -> Result<u64, Fault> {
    let (mut members, mut set) = ([0u64; 4], Cursor::new(Unit::Byte, set, false));
    while let member @ 1.. = set.byte()? {
        members[usize::from(member / 64)] |= 1 << (member % 64);
    }
    let is_member = |byte: u8| members[usize::from(byte / 64)] >> (byte % 64) & 1 != 0;
    let mut string = Cursor::new(Unit::Byte, string, false);
    count_while(UNLIMITED, || string.byte().map(|byte| byte != 0 && is_member(byte) == inside))
}

/// How much of the haystack `memmem` reads. `lens` are the haystack's and the needle's, in falling order.
pub(super) fn find_bytes(haystack: GuestAddr, needle: GuestAddr, lens: [u64; 2]) -> Result<u64, Fault> {
    search(Unit::Byte, haystack, needle, Some(lens), false).map(|[read, _]| read)
}

/// How many elements of the haystack and of the needle `strstr` reads.
pub(super) fn find_string(
    unit: Unit,
    haystack: GuestAddr,
    needle: GuestAddr,
    fold_case: bool,
) -> Result<[u64; 2], Fault> {
    search(unit, haystack, needle, None, fold_case)
}

/// Rabin-Karp, which needs no table and stays linear on repetitive text. Without `lens`, a NUL ends each side.
#[inline]
fn search(
    unit: Unit,
    haystack: GuestAddr,
    needle: GuestAddr,
    lens: Option<[u64; 2]>,
    fold_case: bool,
) -> Result<[u64; 2], Fault> {
    const BASE: u64 = 0x9e37_79b9_7f4a_7c15;
    let push = |hash: u64, element: u32| hash.wrapping_mul(BASE).wrapping_add(element.into());
    let cursor = |from| Cursor::new(unit, from, fold_case);
    let is_end = |element| lens.is_none() && element == 0;
    let terminator = u64::from(lens.is_none());
    let [haystack_limit, needle_limit] = lens.unwrap_or([UNLIMITED; 2]);

    // In step, so that a long needle costs nothing against a short haystack.
    let (mut pattern, mut head) = (cursor(needle), cursor(haystack));
    let (mut wanted, mut window, mut weight, mut len) = (0, 0, 1u64, 0);
    while len < needle_limit {
        let element = pattern.element()?;
        if is_end(element) {
            break;
        }
        let entering = head.element()?;
        len += 1;
        if is_end(entering) {
            return Ok([len, len]);
        }
        (wanted, window, weight) = (push(wanted, element), push(window, entering), weight.wrapping_mul(BASE));
    }

    let (mut tail, mut end) = (cursor(haystack), len);
    while end < haystack_limit {
        if window == wanted {
            let candidate = haystack + unit.bytes(end - len);
            if same_elements([candidate, needle].map(cursor), len, false)? == len {
                break;
            }
        }
        let entering = head.element()?;
        end += 1;
        if is_end(entering) {
            break;
        }
        window = push(window, entering).wrapping_sub(weight.wrapping_mul(tail.element()?.into()));
    }
    Ok([end, len + terminator])
}
