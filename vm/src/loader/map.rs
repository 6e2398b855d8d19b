//! Puts an ELF file's segments in memory, and chooses where the program break starts.
//!
//! Invariant: `MAP_FIXED` is used only on pages that this module has just reserved, so no file can
//! replace the engine's memory.

use std::io;
use std::ops::Range;
use std::path::Path;

use libc::{MAP_ANONYMOUS, MAP_FIXED, MAP_FIXED_NOREPLACE, MAP_NORESERVE, MAP_PRIVATE};
use libc::{PROT_EXEC, PROT_NONE, PROT_READ, PROT_WRITE};
use syscalls::Sysno;

use super::Mapping;
use super::elf::{Elf, Segment};
use super::error::Cause;
use super::file::Executable;
use crate::addr::{GuestAddr, PAGE};
use crate::host::call::call;

/// How much must be free above the start of the break.
const BREAK_ROOM: u64 = 256 << 30;

/// Terabytes away from wherever `mmap` starts (the top; a third of the way up in the legacy layout; a
/// sixth with an unlimited stack) and from the engine's own break, two thirds of the way up.
const DETACHED_BREAK: u64 = 0x4000_0000_0000;

/// Maps every segment, adds them to `mappings`, and returns the load bias.
pub(super) fn map(file: &Executable, elf: &Elf, mappings: &mut Vec<Mapping>) -> Result<u64, Cause> {
    let bias = reserve_segments(elf).map_err(Cause::Map)?;
    let path = file.real_path();
    for segment in &elf.segments {
        // SAFETY: `reserve_segments` has just taken every segment's pages at this bias.
        unsafe { map_segment(file, &path, segment, bias, mappings) }.map_err(Cause::Map)?;
    }
    Ok(bias)
}

/// The break follows a program at a fixed address, as it does natively. One that `mmap` placed has
/// neighbours, so its break goes elsewhere.
pub(super) fn place_break(program: &Elf) -> GuestAddr {
    let adjacent = (!program.position_independent).then(|| program.span().end);
    let detached = (0..64).map(|step| DETACHED_BREAK + step * BREAK_ROOM);
    let has_room = |&start: &u64| match reserve_at(start..start + BREAK_ROOM) {
        Ok(()) => {
            // SAFETY: the range was reserved just above, and nothing uses it.
            unsafe { release(start..start + BREAK_ROOM) };
            true
        }
        // The kernel looks for an overlap before it applies `RLIMIT_AS`.
        Err(error) => error.raw_os_error() != Some(libc::EEXIST),
    };
    GuestAddr(adjacent.into_iter().chain(detached).find(has_room).unwrap_or(DETACHED_BREAK))
}

/// Takes the segments' pages, leaving the holes between them free, and returns the load bias.
fn reserve_segments(elf: &Elf) -> io::Result<u64> {
    let runs = page_runs(elf);
    if !elf.position_independent {
        return runs.into_iter().try_for_each(reserve_at).map(|()| 0);
    }
    let span = elf.span();
    let length = span.end - span.start + elf.alignment - PAGE;
    // SAFETY: without `MAP_FIXED`, nothing is replaced.
    let start = unsafe { mmap(0..length, PROT_NONE, MAP_ANONYMOUS | MAP_NORESERVE, -1, 0) }?;
    let bias = start.wrapping_sub(span.start).wrapping_add(elf.alignment - 1) & !(elf.alignment - 1);
    let end = start + length;
    let kept = runs.iter().map(|run| run.start.wrapping_add(bias)..run.end.wrapping_add(bias));
    let mut hole_start = start;
    for run in kept.chain(std::iter::once(end..end)) {
        // SAFETY: the runs are sorted and lie inside the reservation, so the holes do too.
        unsafe { release(hole_start..run.start) };
        hole_start = run.end;
    }
    Ok(bias)
}

/// The pages that hold segments, as sorted, disjoint ranges.
fn page_runs(elf: &Elf) -> Vec<Range<u64>> {
    let mut runs: Vec<_> = elf.segments.iter().map(Segment::pages).collect();
    runs.sort_by_key(|run| run.start);
    runs.dedup_by(|next, run| {
        let touches = next.start <= run.end;
        if touches {
            run.end = run.end.max(next.end);
        }
        touches
    });
    runs
}

/// # Safety
///
/// The caller must own the segment's pages at `bias`.
unsafe fn map_segment(
    file: &Executable,
    path: &Path,
    segment: &Segment,
    bias: u64,
    mappings: &mut Vec<Mapping>,
) -> io::Result<()> {
    let pages = segment.pages();
    let (mut start, end) = (pages.start.wrapping_add(bias), pages.end.wrapping_add(bias));
    if segment.file_size > 0 {
        let data_end = segment.address.wrapping_add(bias) + segment.file_size;
        let pages = start..data_end.next_multiple_of(PAGE);
        let offset = segment.offset & !(PAGE - 1);
        // SAFETY: the caller owns the pages.
        unsafe { mmap(pages.clone(), segment.prot, MAP_FIXED, file.descriptor(), offset) }?;
        if segment.memory_size > segment.file_size && segment.prot & PROT_WRITE != 0 {
            // SAFETY: this is the rest of a writable page that was just mapped, and that the file reaches.
            unsafe { (data_end as *mut u8).write_bytes(0, (pages.end - data_end) as usize) };
        }
        start = pages.end;
        record(mappings, pages, segment.prot, Some((path, offset)));
    }
    if start < end {
        // The kernel makes these pages writable whatever the segment says.
        let prot = PROT_READ | PROT_WRITE | segment.prot & PROT_EXEC;
        // SAFETY: the caller owns the pages.
        unsafe { mmap(start..end, prot, MAP_FIXED | MAP_ANONYMOUS, -1, 0) }?;
        record(mappings, start..end, prot, None);
    }
    Ok(())
}

/// Adds a mapping, and takes from earlier ones the pages that it replaced: segments may share a page.
fn record(mappings: &mut Vec<Mapping>, pages: Range<u64>, prot: i32, file: Option<(&Path, u64)>) {
    let range = GuestAddr(pages.start)..GuestAddr(pages.end);
    for old in std::mem::take(mappings) {
        let (start, end) = (old.range.start, old.range.end);
        for left in [start..end.min(range.start), start.max(range.end)..end] {
            if !left.is_empty() {
                let file = old.file.clone().map(|(path, offset)| (path, offset + (left.start.0 - start.0)));
                mappings.push(Mapping { range: left, prot: old.prot, file });
            }
        }
    }
    mappings.push(Mapping { range, prot, file: file.map(|(path, offset)| (path.to_owned(), offset)) });
}

fn reserve_at(pages: Range<u64>) -> io::Result<()> {
    let flags = MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED_NOREPLACE;
    // SAFETY: without `MAP_FIXED`, nothing is replaced.
    let start = unsafe { mmap(pages.clone(), PROT_NONE, flags, -1, 0) }?;
    if start != pages.start {
        // SAFETY: a kernel that does not know the flag took the address as a hint; this is its mapping.
        unsafe { release(start..start + (pages.end - pages.start)) };
        return Err(io::Error::from_raw_os_error(libc::EEXIST));
    }
    Ok(())
}

/// # Safety
///
/// With `MAP_FIXED`, the caller must own `pages`.
unsafe fn mmap(pages: Range<u64>, prot: i32, flags: i32, fd: i32, offset: u64) -> io::Result<u64> {
    let args =
        [pages.start, pages.end - pages.start, prot as u64, (flags | MAP_PRIVATE) as u64, fd as u64, offset];
    // The C library's `mmap` would place it among the engine's own mappings.
    call(Sysno::mmap, args).map_err(|errno| io::Error::from_raw_os_error(errno.into_raw()))
}

/// # Safety
///
/// The caller must own `pages`.
unsafe fn release(pages: Range<u64>) {
    if !pages.is_empty() {
        // SAFETY: passed on to the caller.
        unsafe { libc::munmap(pages.start as _, (pages.end - pages.start) as usize) };
    }
}
