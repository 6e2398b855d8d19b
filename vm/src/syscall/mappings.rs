//! Calls that change the address space: the code cache and the tool must follow them.
//!
//! Invariant: none of them reaches the engine's own memory.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;

use syscalls::{Errno, Sysno};

use crate::host::call::{SysResult, address_mut, call};
use crate::regions::Attributes;
use crate::sites::SiteId;
use crate::thread::Thread;
use crate::tool::{Mapping, Shortfall};
use crate::{GuestAddr, Tool, lock};

const PROTECTIONS: i32 = libc::PROT_READ | libc::PROT_WRITE | libc::PROT_EXEC;

fn pages(start: u64, len: u64) -> Range<GuestAddr> {
    GuestAddr(start)..(GuestAddr(start) + len).page_up()
}

/// Where the processor has protection keys, code that may only be executed could not be translated.
fn readable_if_executable(protection: u64) -> u64 {
    if protection as i32 & libc::PROT_EXEC == 0 { protection } else { protection | libc::PROT_READ as u64 }
}

fn is_occupied(range: &Range<GuestAddr>) -> bool {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED_NOREPLACE;
    let len = range.end.0 - range.start.0;
    let probe = call(Sysno::mmap, [range.start.0, len, libc::PROT_NONE as u64, flags as u64, u64::MAX, 0]);
    probe.inspect(|&start| _ = call(Sysno::munmap, [start, len])) == Err(Errno::EEXIST)
}

impl<T: Tool> Thread<T> {
    pub(super) fn change_mappings(&mut self, name: Sysno, args: [u64; 6], site: SiteId) -> SysResult {
        let engine = self.vcpu.engine;
        let mut program_break = lock(&engine.program_break);
        let range = pages(args[0], args[1]);
        match name {
            Sysno::brk => Ok(self.move_break(&mut program_break, GuestAddr(args[0]), site).0),
            Sysno::mmap => self.map(args, site),
            Sysno::munmap if self.reaches_engine(&range) => {
                let parts = lock(&engine.regions).within(&range);
                parts.into_iter().try_fold(0, |_, (part, _)| {
                    call(name, [part.start.0, part.end.0 - part.start.0])
                        .inspect(|_| self.note_unmapping(part, site))
                })
            }
            Sysno::madvise | Sysno::mprotect | Sysno::pkey_mprotect if self.reaches_engine(&range) => {
                Err(Errno::ENOMEM)
            }
            Sysno::mremap if self.reaches_engine(&range) => Err(Errno::EFAULT),
            Sysno::mlockall => self.lock_all(args[0] as i32),
            Sysno::munlockall => call(name, []).inspect(|_| engine.locks_new_mappings.store(false, Relaxed)),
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
            _ => self.protect(name, args, range),
        }
    }

    /// Whether `range` holds memory that is not the guest's.
    fn reaches_engine(&self, range: &Range<GuestAddr>) -> bool {
        let (engine, gaps) = (self.vcpu.engine, lock(&self.vcpu.engine.regions).gaps(range));
        // The main stack grows with no system call.
        gaps.iter().any(|gap| !engine.main_stack.contains(&gap.start) && is_occupied(gap))
    }

    fn may_replace(&self, range: &Range<GuestAddr>) -> Result<(), Errno> {
        if self.reaches_engine(range) {
            self.tool.shortfall(Shortfall::Refused("a fixed mapping over unsnarl's own memory"));
            return Err(Errno::ENOMEM);
        }
        Ok(())
    }

    fn protect(
        &self,
        name: Sysno,
        [start, len, protection, key, ..]: [u64; 6],
        mut range: Range<GuestAddr>,
    ) -> SysResult {
        let result = call(name, [start, len, readable_if_executable(protection), key]);
        let mut regions = lock(&self.vcpu.engine.regions);
        if let Err(errno) = result {
            // The kernel has changed everything before the first hole.
            let hole = regions.gaps(&range).into_iter().next().filter(|_| errno == Errno::ENOMEM);
            range.end = hole.ok_or(errno)?.start;
        }
        if let Some((stack, _)) =
            regions.at(range.start).filter(|_| protection as i32 & libc::PROT_GROWSDOWN != 0)
        {
            range.start = stack.start;
        }
        let code_changed = regions.protect(&range, protection as i32 & PROTECTIONS);
        drop(regions);
        if code_changed {
            self.vcpu.engine.discard_code(&range);
        }
        result
    }

    /// The kernel's own `mlockall` would fill every page that the engine and the tool have reserved.
    fn lock_all(&self, flags: i32) -> SysResult {
        const WHICH: i32 = libc::MCL_CURRENT | libc::MCL_FUTURE;
        if flags & WHICH == 0 || flags & !(WHICH | libc::MCL_ONFAULT) != 0 {
            return Err(Errno::EINVAL);
        }
        // Fails if the process may lock nothing at all.
        call(Sysno::mlock, [0, 0])?;
        let (engine, on_fault) = (self.vcpu.engine, flags & libc::MCL_ONFAULT != 0);
        if flags & libc::MCL_CURRENT != 0 {
            for (part, _) in lock(&engine.regions).within(&(GuestAddr(0)..GuestAddr(u64::MAX))) {
                // Pages that cannot be locked, such as guards, do not fail `mlockall` either.
                let _ = call(Sysno::mlock2, [part.start.0, part.end.0 - part.start.0, on_fault.into()]);
            }
        }
        engine.locks_new_mappings.store(flags & libc::MCL_FUTURE != 0 && !on_fault, Relaxed);
        Ok(0)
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
        [hint, len, protection, flags, descriptor, offset]: [u64; 6],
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
            _ => {
                self.may_replace(&pages(hint, len))?;
                lock(&self.vcpu.engine.regions).within(&pages(hint, len))
            }
        };
        self.allow(
            len.saturating_sub(replaced.iter().map(|(part, _)| part.end.0 - part.start.0).sum()),
            attributes,
        )?;
        let args = [hint, len, readable_if_executable(protection), flags as u64, descriptor, offset];
        let range = pages(call(Sysno::mmap, args)?, len);
        if self.vcpu.engine.locks_new_mappings.load(Relaxed) {
            let _ = call(Sysno::mlock, [range.start.0, len]);
        }
        if !replaced.is_empty() {
            self.note_unmapping(range.clone(), site);
        }
        let path = (attributes.file_backed && attributes.is_executable()).then(|| path_of(descriptor as i32));
        self.note_mapping(range.clone(), attributes, path.as_deref().map(|path| (path, offset)), site);
        Ok(range.start.0)
    }

    fn remap(
        &mut self,
        args @ [old, old_len, new_len, flags, target, _]: [u64; 6],
        site: SiteId,
    ) -> SysResult {
        let attributes =
            lock(&self.vcpu.engine.regions).at(GuestAddr(old)).map_or(Attributes::DATA, |(_, how)| how);
        if flags as i32 & libc::MREMAP_FIXED != 0 {
            self.may_replace(&pages(target, new_len))?;
        }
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
