//! Shared, immutable bytes: a mapped file or a decompressed section.
//!
//! Invariant: no descriptor outlives the call that opened it, and only regular files are opened, because a
//! path in debug information may name a pipe or a device.
//! Gives up: a file truncated in place while it is mapped faults, as it does for the program that runs it.

use std::fs::File;
use std::io::{self, Read};
use std::ops::Deref;
use std::path::Path;
use std::sync::Arc;

use gimli::{EndianReader, LittleEndian};
use memmap2::Mmap;

/// A range of shared bytes that keeps them alive.
pub type Bytes = EndianReader<LittleEndian, Shared>;

#[derive(Clone, Debug)]
pub struct Shared(Arc<Storage>);

#[derive(Debug)]
enum Storage {
    Mapped(Mmap),
    Owned(Vec<u8>),
}

impl Deref for Shared {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match &*self.0 {
            Storage::Mapped(map) => map,
            Storage::Owned(bytes) => bytes,
        }
    }
}

// SAFETY: the bytes sit behind an `Arc` and are never changed, so moving a `Shared` does not move them.
unsafe impl gimli::StableDeref for Shared {}
// SAFETY: a clone shares the same `Arc`, and so the same bytes.
unsafe impl gimli::CloneStableDeref for Shared {}

pub fn map(path: &Path) -> io::Result<Bytes> {
    let file = open_regular(path)?;
    // SAFETY: the mapping is read-only, and linkers and package managers replace binaries rather than
    // write into them. See the module's header for one that is changed regardless.
    let map = unsafe { Mmap::map(&file)? };
    Ok(Bytes::new(Shared(Arc::new(Storage::Mapped(map))), LittleEndian))
}

pub fn owned(bytes: Vec<u8>) -> Bytes {
    Bytes::new(Shared(Arc::new(Storage::Owned(bytes))), LittleEndian)
}

/// Copies a file of at most `limit` bytes. Sources are not mapped, since editors do rewrite them in place.
pub fn read(path: &Path, limit: u64) -> Option<Vec<u8>> {
    let file = open_regular(path).ok()?;
    // Going by the stated size also keeps us from blocking on the endless files of `/proc`, which state 0.
    let size = file.metadata().ok()?.len();
    let mut bytes = Vec::with_capacity((size <= limit).then_some(size)? as usize);
    file.take(size).read_to_end(&mut bytes).ok()?;
    Some(bytes)
}

fn open_regular(path: &Path) -> io::Result<File> {
    if !path.metadata()?.is_file() {
        return Err(io::Error::new(io::ErrorKind::InvalidInput, "not a regular file"));
    }
    File::open(path)
}
