//! Takes the engine out of what the guest reads in `/proc` of its own descriptors, mappings and timers,
//! and notices code that it patches through `/proc/self/mem`.
//!
//! Gives up: `maps` and `timers` are as they were when opened, and other processes see the truth.

use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;

use syscalls::Sysno;

use crate::host::call::{SysResult, address, call};
use crate::thread::Thread;
use crate::tool::SystemCall;
use crate::{GuestAddr, Tool, lock, memory, with_spare_descriptors};

/// Where a `linux_dirent64` has its length, and its name.
const ENTRY_LENGTH: usize = 16;
const ENTRY_NAME: usize = 19;
/// The column at which the kernel starts a mapping's name.
const NAME_COLUMN: usize = 73;

/// Whether the descriptor is open on this entry of our folder in `/proc`, or of a thread's.
fn is_own_entry(descriptor: u64, entry: &str) -> bool {
    let own = Path::new("/proc").join(std::process::id().to_string());
    std::fs::read_link(format!("/proc/thread-self/fd/{}", descriptor as i32))
        .is_ok_and(|path| path.starts_with(own) && path.ends_with(entry))
}

/// If anything fails, the guest keeps the real file.
fn replace_file(descriptor: u64, text: &[u8]) -> Option<()> {
    let inherited = call(Sysno::fcntl, [descriptor, libc::F_GETFD as u64]).ok()? == 0;
    let copy = call(Sysno::memfd_create, [address(c"proc"), libc::MFD_CLOEXEC.into()]).ok()?;
    if call(Sysno::pwrite64, [copy, address(text), text.len() as u64, 0]) == Ok(text.len() as u64) {
        let _ = call(Sysno::dup3, [copy, descriptor, if inherited { 0 } else { libc::O_CLOEXEC as u64 }]);
    }
    call(Sysno::close, [copy]).ok().map(drop)
}

impl<T: Tool> Thread<T> {
    pub(super) fn list_folder(&mut self, listing: &SystemCall) -> SysResult {
        let [folder, buffer, ..] = listing.args;
        let mut entries = vec![0; self.pass_on(listing, listing.args)? as usize];
        memory::read(GuestAddr(buffer), &mut entries)?;
        let names: Vec<_> =
            self.vcpu.process.hidden().iter().map(|file| format!("{}\0", file.number())).collect();
        let (len, mut start) = (entries.len(), 0);
        while let Some(entry) = entries.get(start..).filter(|entry| entry.len() > ENTRY_NAME) {
            let size = usize::from(u16::from_le_bytes([entry[ENTRY_LENGTH], entry[ENTRY_LENGTH + 1]]));
            let size = size.clamp(ENTRY_NAME, entry.len());
            if names.iter().any(|name| entry[ENTRY_NAME..].starts_with(name.as_bytes()))
                && (is_own_entry(folder, "fd") || is_own_entry(folder, "fdinfo"))
            {
                entries.drain(start..start + size);
            } else {
                start += size;
            }
        }
        match entries.len() {
            left if left == len => {}
            // An empty answer would mean the end of the folder.
            0 => return self.list_folder(listing),
            _ => memory::write(GuestAddr(buffer), &entries)?,
        }
        Ok(entries.len() as u64)
    }

    /// The guest has opened `path` as `descriptor`.
    pub(super) fn note_opening(&self, path: GuestAddr, descriptor: u64) {
        let Ok(path) = memory::read_string(path, 48) else { return };
        match path.as_bytes().rsplit(|&byte| byte == b'/').next() {
            Some(b"mem") if is_own_entry(descriptor, "mem") => {
                self.vcpu.engine.opened_memory.store(true, Relaxed)
            }
            Some(b"maps") if is_own_entry(descriptor, "maps") => {
                with_spare_descriptors(|| replace_file(descriptor, &self.guest_maps()?));
            }
            Some(b"timers")
                if self.vcpu.engine.time_limit.is_some() && is_own_entry(descriptor, "timers") =>
            {
                with_spare_descriptors(|| replace_file(descriptor, self.guest_timers()?.as_bytes()));
            }
            _ => {}
        }
    }

    /// Such a write ignores the pages' protection.
    pub(super) fn write_perhaps_to_memory(&mut self, write: &SystemCall, name: Sysno) -> SysResult {
        let [descriptor, _, _, offset, ..] = write.args;
        let written = self.pass_on(write, write.args)?;
        if is_own_entry(descriptor, "mem") {
            let end = match name {
                Sysno::write | Sysno::writev => call(Sysno::lseek, [descriptor, 0, libc::SEEK_CUR as u64])?,
                _ => offset + written,
            };
            self.vcpu.engine.discard_code(&(GuestAddr(end) - written..GuestAddr(end)));
        }
        Ok(written)
    }

    fn guest_maps(&self) -> Option<Vec<u8>> {
        let real = std::fs::read("/proc/thread-self/maps").ok()?;
        let mut text = Vec::new();
        real.split_inclusive(|&byte| byte == b'\n').try_for_each(|line| self.guest_lines(line, &mut text))?;
        Some(text)
    }

    /// Adds the parts of one line's mapping that are the guest's. The kernel merges its memory with ours.
    fn guest_lines(&self, line: &[u8], text: &mut Vec<u8>) -> Option<()> {
        let (span, rest) = line.split_at(line.iter().position(|&byte| byte == b' ')?);
        let (start, end) = str::from_utf8(span).ok()?.split_once('-')?;
        let [start, end] = [start, end].map(|hex| u64::from_str_radix(hex, 16).ok().map(GuestAddr));
        let (whole, engine) = (start?..end?, self.vcpu.engine);
        let name = line.get(NAME_COLUMN..).unwrap_or_default();
        if name.starts_with(b"[stack]") || name.starts_with(b"[v") {
            return text.write_all(line).ok();
        }
        let mut parts: Vec<_> =
            lock(&engine.regions).within(&whole).into_iter().map(|(part, _)| part).collect();
        parts.dedup_by(|next, part| (part.end == next.start).then(|| part.end = next.end).is_some());
        let heap = lock(&engine.program_break).clone();
        for part in parts {
            let line_start = text.len();
            write!(text, "{:08x}-{:08x}", part.start.0, part.end.0).ok()?;
            text.extend(rest);
            if name.is_empty() && heap.contains(&part.start) {
                text.pop();
                text.resize(text.len().max(line_start + NAME_COLUMN), b' ');
                text.extend(b"[heap]\n");
            }
        }
        Some(())
    }
}
