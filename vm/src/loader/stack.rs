//! The stack that a program starts on.
//!
//! Invariant: the layout is the kernel's, on which programs that rewrite their title rely. From the
//! stack pointer, which is a multiple of 16, upwards: `argc`, `argv`, `envp`, the auxiliary vector,
//! padding, the random bytes, the platform, padding, the arguments, the environment, the path given to
//! `execve` and a null word.

use std::ffi::{CStr, OsString, c_char};
use std::io;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::addr::{GuestAddr, PAGE};

/// An `AT_*` key and its value.
pub type AuxEntry = (u64, u64);

const PLATFORM: &[u8] = b"x86_64\0";
const RANDOM_SIZE: usize = 16;

/// Copies the auxiliary vector that the kernel gave this process, without its `AT_NULL`.
///
/// # Safety
///
/// `envp` must be the array on the process's initial stack, with no entry removed.
pub unsafe fn host_auxv(envp: *const *const c_char) -> Vec<AuxEntry> {
    // SAFETY: the vector follows the null pointer that ends `envp`, and itself ends with `AT_NULL`.
    unsafe {
        let variables = (0..).take_while(|&index| !envp.add(index).read().is_null()).count();
        let vector = envp.add(variables + 1).cast::<[u64; 2]>();
        (0..)
            .map(|index| vector.add(index).read().into())
            .take_while(|&(key, _)| key != libc::AT_NULL)
            .collect()
    }
}

pub(super) struct InitialStack {
    /// What belongs at `pointer` and above.
    bytes: Vec<u8>,
    pub(super) pointer: GuestAddr,
    pub(super) arguments: Range<GuestAddr>,
    pub(super) environment: Range<GuestAddr>,
    pub(super) auxv: Vec<u8>,
}

impl InitialStack {
    /// `described` holds the auxiliary entries that describe the program rather than the machine.
    pub(super) fn new(
        top: GuestAddr,
        name: &Path,
        args: &[OsString],
        environment: &[&CStr],
        host_auxv: &[AuxEntry],
        described: &[AuxEntry],
    ) -> Self {
        let texts = args.iter().map(|arg| arg.as_bytes());
        let texts = texts.chain(environment.iter().map(|variable| variable.to_bytes()));
        let (mut strings, mut offsets) = (Vec::new(), Vec::new());
        for text in texts.chain([name.as_os_str().as_bytes()]) {
            offsets.push(strings.len() as u64);
            strings.extend_from_slice(text);
            strings.push(0);
        }
        strings.extend_from_slice(&[0; 8]);

        let strings_start = top - strings.len() as u64;
        let string = |index: usize| strings_start + offsets[index];
        let (first_variable, name_index) = (args.len(), args.len() + environment.len());
        let platform = align_down(strings_start) - PLATFORM.len() as u64;
        let random = platform - RANDOM_SIZE as u64;

        let on_stack = [
            (libc::AT_RANDOM, random.0),
            (libc::AT_EXECFN, string(name_index).0),
            (libc::AT_PLATFORM, platform.0),
        ];
        let auxv = auxiliary_vector(host_auxv, described.iter().chain(&on_stack));
        let pointers = |indexes: Range<usize>| indexes.map(|index| string(index).0).chain([0]);
        let words = [args.len() as u64].into_iter();
        let words = words.chain(pointers(0..first_variable)).chain(pointers(first_variable..name_index));
        let mut bytes: Vec<u8> = words.flat_map(u64::to_le_bytes).chain(auxv.iter().copied()).collect();

        let pointer = align_down(random - bytes.len() as u64);
        for (address, part) in
            [(random, &random_bytes()[..]), (platform, PLATFORM), (strings_start, &strings)]
        {
            bytes.resize((address.0 - pointer.0) as usize, 0);
            bytes.extend_from_slice(part);
        }
        Self {
            bytes,
            pointer,
            arguments: strings_start..string(first_variable),
            environment: string(first_variable)..string(name_index),
            auxv,
        }
    }

    /// # Safety
    ///
    /// The top given to [`Self::new`] must lie in a stack that grows down, with nothing in use below it.
    pub(super) unsafe fn install(&self, executable: bool) -> io::Result<()> {
        // SAFETY: the caller gives up this memory, which the kernel supplies as it is touched.
        unsafe {
            (self.pointer.0 as *mut u8).copy_from_nonoverlapping(self.bytes.as_ptr(), self.bytes.len())
        };
        if executable {
            let last_page = (self.pointer + self.bytes.len() as u64).page_up() - PAGE;
            let prot = libc::PROT_READ | libc::PROT_WRITE | libc::PROT_EXEC | libc::PROT_GROWSDOWN;
            // SAFETY: this only adds a permission.
            if unsafe { libc::mprotect(last_page.0 as _, PAGE as usize, prot) } != 0 {
                return Err(io::Error::last_os_error());
            }
        }
        Ok(())
    }
}

/// The host's entries in the host's order, so that keys we have never heard of reach the guest too.
fn auxiliary_vector<'a>(host: &[AuxEntry], own: impl Iterator<Item = &'a AuxEntry>) -> Vec<u8> {
    let mut entries = host.to_vec();
    entries.retain(|&(key, _)| !matches!(key, libc::AT_NULL | libc::AT_EXECFD));
    for &(key, value) in own {
        match entries.iter_mut().find(|entry| entry.0 == key) {
            Some(entry) => entry.1 = value,
            None => entries.push((key, value)),
        }
    }
    entries.push((libc::AT_NULL, 0));
    entries.into_iter().flat_map(<[u64; 2]>::from).flat_map(u64::to_le_bytes).collect()
}

/// Zeros if the kernel refuses, which costs the guest only the secrecy of its stack canary.
fn random_bytes() -> [u8; RANDOM_SIZE] {
    let mut bytes = [0; RANDOM_SIZE];
    // SAFETY: the pointer and the length describe `bytes`.
    unsafe { libc::getrandom(bytes.as_mut_ptr().cast(), bytes.len(), libc::GRND_NONBLOCK) };
    bytes
}

fn align_down(address: GuestAddr) -> GuestAddr {
    GuestAddr(address.0 & !15)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_layout_is_the_kernels() {
        for top in (0x7000_0000..0x7000_0010).map(GuestAddr) {
            let host = [(libc::AT_PAGESZ, 4096), (libc::AT_EXECFN, 1), (libc::AT_ENTRY, 2)];
            let args = ["zero".into(), "".into()];
            let stack =
                InitialStack::new(top, "./p".as_ref(), &args, &[c"A=b"], &host, &[(libc::AT_ENTRY, 7)]);
            let words: Vec<u64> = stack.bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect();
            let strings = stack.arguments.start.0;

            assert_eq!(stack.pointer.0 % 16, 0);
            assert_eq!(stack.pointer + stack.bytes.len() as u64, top);
            assert_eq!(
                &stack.bytes[(strings - stack.pointer.0) as usize..],
                b"zero\0\0A=b\0./p\0\0\0\0\0\0\0\0\0"
            );
            assert_eq!(words[..6], [2, strings, strings + 5, 0, strings + 6, 0]);
            assert_eq!(
                words[6..12],
                [libc::AT_PAGESZ, 4096, libc::AT_EXECFN, strings + 10, libc::AT_ENTRY, 7]
            );
            assert_eq!(words[16..18], [libc::AT_NULL, 0]);
            assert_eq!(stack.environment, GuestAddr(strings + 6)..GuestAddr(strings + 10));
        }
    }
}
