//! Calls that change the address space: the code cache and the tool must follow them.

use std::ops::Range;
use std::path::{Path, PathBuf};

use syscalls::{Errno, Sysno};

use crate::host::call::{SysResult, address_mut, call};
use crate::regions::Attributes;
use crate::sites::SiteId;
use crate::thread::Thread;
use crate::tool::Mapping;
use crate::{GuestAddr, Tool, lock};

const PROTECTIONS: i32 = libc::PROT_READ | libc::PROT_WRITE | libc::PROT_EXEC;

fn pages(start: u64, len: u64) -> Range<GuestAddr> {
    GuestAddr(start)..(GuestAddr(start) + len).page_up()
}

impl<T: Tool> Thread<T> {
    pub(super) fn change_mappings(&mut self, name: Sysno, args: [u64; 6], site: SiteId) -> SysResult {
        let engine = self.vcpu.engine;
        let mut program_break = lock(&engine.program_break);
        let range = pages(args[0], args[1]);
        match name {
            Sysno::brk => Ok(self.move_break(&mut program_break, GuestAddr(args[0]), site).0),
            Sysno::mmap => self.map(args, site),
            Sysno::munmap => call(name, args).inspect(|_| self.note_unmapping(range, site)),
            Sysno::mremap => self.remap(args, site),
            Sysno::shmat => call(name, args).inspect(|&start| self.note_segment(start, args, site)),
            Sysno::shmdt => call(name, args).inspect(|_| {
                let segment = lock(&engine.regions).at(range.start);
                self.note_unmapping(range.start..segment.map_or(range.start, |(whole, _)| whole.end), site);
            }),
            Sysno::madvise => call(name, args).inspect(|_| {
                let parts = lock(&engine.regions).within(&range);
                if args[2] as i32 == libc::MADV_DONTNEED && parts.iter().any(|(_, how)| how.is_executable()) {
                    engine.discard_code(&range);
                }
            }),
            _ => call(name, args).inspect(|_| {
                let mut regions = lock(&engine.regions);
                let to_bottom =
                    regions.at(range.start).filter(|_| args[2] as i32 & libc::PROT_GROWSDOWN != 0);
                let range = to_bottom.map_or(range.start, |(stack, _)| stack.start)..range.end;
                let code_changed = regions.protect(&range, args[2] as i32 & PROTECTIONS);
                drop(regions);
                if code_changed {
                    engine.discard_code(&range);
                }
            }),
        }
    }

    /// Applies the guest's own limits to `more` bytes.
    fn allow(&self, more: u64, attributes: Attributes) -> Result<(), Errno> {
        let [total, data] = lock(&self.vcpu.engine.regions).usage();
        let [[total_limit, _], [data_limit, _], _] = *lock(&self.vcpu.process.limits);
        let is_data = attributes.is_mutable() && !attributes.shared;
        if total.saturating_add(more) > total_limit || is_data && data.saturating_add(more) > data_limit {
            return Err(Errno::ENOMEM);
        }
        Ok(())
    }

    fn map(
        &mut self,
        args @ [hint, len, protection, flags, descriptor, offset]: [u64; 6],
        site: SiteId,
    ) -> SysResult {
        let flags = flags as i32;
        let attributes = Attributes {
            protection: protection as i32 & PROTECTIONS,
            shared: flags & libc::MAP_SHARED != 0,
            file_backed: flags & libc::MAP_ANONYMOUS == 0,
        };
        let replaced = match flags & libc::MAP_FIXED {
            0 => Vec::new(),
            _ => lock(&self.vcpu.engine.regions).within(&pages(hint, len)),
        };
        self.allow(
            len.saturating_sub(replaced.iter().map(|(part, _)| part.end.0 - part.start.0).sum()),
            attributes,
        )?;
        let range = pages(call(Sysno::mmap, args)?, len);
        if !replaced.is_empty() {
            self.note_unmapping(range.clone(), site);
        }
        let path = (attributes.file_backed && attributes.is_executable()).then(|| path_of(descriptor as i32));
        self.note_mapping(range.clone(), attributes, path.as_deref().map(|path| (path, offset)), site);
        Ok(range.start.0)
    }

    fn remap(&mut self, args @ [old, old_len, new_len, flags, ..]: [u64; 6], site: SiteId) -> SysResult {
        let attributes =
            lock(&self.vcpu.engine.regions).at(GuestAddr(old)).map_or(Attributes::DATA, |(_, how)| how);
        self.allow(new_len.saturating_sub(old_len), attributes)?;
        let (old, new) = (pages(old, old_len), pages(call(Sysno::mremap, args)?, new_len));
        let kept = if new.start == old.start { old.end.min(new.end) } else { old.start };
        self.note_unmapping(kept..old.end, site);
        if flags as i32 & libc::MREMAP_DONTUNMAP != 0 {
            self.note_mapping(old.clone(), attributes, None, site);
        }
        let added = if new.start == old.start { kept..new.end } else { new.clone() };
        self.note_unmapping(added.clone(), site);
        self.note_mapping(added, attributes, None, site);
        Ok(new.start.0)
    }

    fn note_segment(&mut self, start: u64, [id, _, flags, ..]: [u64; 6], site: SiteId) {
        const SIZE: usize = 6;
        let mut status = [0u64; 14];
        let _ = call(Sysno::shmctl, [id, libc::IPC_STAT as u64, address_mut(&mut status)]);
        let write = if flags as i32 & libc::SHM_RDONLY == 0 { libc::PROT_WRITE } else { 0 };
        let execute = if flags as i32 & libc::SHM_EXEC == 0 { 0 } else { libc::PROT_EXEC };
        let attributes =
            Attributes { protection: libc::PROT_READ | write | execute, shared: true, file_backed: false };
        self.note_mapping(pages(start, status[SIZE]), attributes, None, site);
    }

    /// The kernel's own break is the engine's, so the guest's is made of mappings. Returns the new break.
    fn move_break(&mut self, heap: &mut Range<GuestAddr>, wanted: GuestAddr, site: SiteId) -> GuestAddr {
        let (old, new) = (heap.end.page_up(), wanted.page_up());
        if new < heap.start || wanted < heap.start {
            return heap.end;
        }
        if new > old {
            let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED_NOREPLACE;
            let args = [old.0, new.0 - old.0, Attributes::DATA.protection as u64, flags as u64, u64::MAX, 0];
            if self.map(args, site).is_err() {
                return heap.end;
            }
        } else if new < old && call(Sysno::munmap, [new.0, old.0 - new.0]).is_ok() {
            self.note_unmapping(new..old, site);
        }
        heap.end = wanted;
        wanted
    }

    pub fn note_mapping(
        &mut self,
        range: Range<GuestAddr>,
        attributes: Attributes,
        file: Option<(&Path, u64)>,
        site: SiteId,
    ) {
        if !range.is_empty() {
            lock(&self.vcpu.engine.regions).set(range.clone(), Some(attributes));
            let code_file = file.filter(|_| attributes.is_executable());
            let (tool, state, mut guest) = self.event(site);
            tool.mapped(state, &Mapping { range, attributes, code_file }, &mut guest);
        }
    }

    fn note_unmapping(&mut self, range: Range<GuestAddr>, site: SiteId) {
        if !range.is_empty() {
            let had_code = lock(&self.vcpu.engine.regions).set(range.clone(), None);
            if had_code {
                self.vcpu.engine.discard_code(&range);
            }
            let (tool, state, mut guest) = self.event(site);
            tool.unmapped(state, range, &mut guest);
        }
    }
}

/// A name by which the file can be opened now: its own, if it still has one.
pub(super) fn path_of(descriptor: i32) -> PathBuf {
    let link = PathBuf::from(format!("/proc/thread-self/fd/{descriptor}"));
    std::fs::read_link(&link).ok().filter(|path| path.is_absolute() && path.exists()).unwrap_or(link)
}
