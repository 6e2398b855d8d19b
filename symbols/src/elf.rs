//! One mapped ELF file: its segments, sections and dynamic table.
//!
//! Invariant: opening reads only the file header and the program headers. Whatever a loader can do without,
//! section headers included, may be missing or damaged.

use std::borrow::Cow;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use object::elf::{self, FileHeader64, ProgramHeader64, SectionHeader64};
use object::read::elf::{CompressionHeader, Dyn, FileHeader, ProgramHeader, SectionHeader, SectionTable};
use object::{CompressedData, CompressionFormat, LittleEndian as LE};

use crate::Error;
use crate::mapping::{self, Bytes};

pub type Header = FileHeader64<LE>;

const PAGE_SIZE: u64 = 4096;

/// A compressed section may claim this size, or `LARGEST_RATIO` times its own. DWARF shrinks about fivefold.
const ALWAYS_DECOMPRESSED: u64 = 16 << 20;
const LARGEST_RATIO: u64 = 100;

#[derive(Clone)]
pub struct Elf {
    pub path: PathBuf,
    pub bytes: Bytes,
    pub segments: Vec<Segment>,
    header: Header,
}

/// A loadable segment.
#[derive(Clone)]
pub struct Segment {
    pub addresses: Range<u64>,
    pub offsets: Range<u64>,
    pub writable: bool,
    pub executable: bool,
}

impl Elf {
    pub fn open(path: &Path) -> Result<Self, Error> {
        let bytes = mapping::map(path)?;
        let header = *Header::parse(bytes.bytes()).map_err(|_| Error::NotElf)?;
        if !header.is_little_endian() || header.e_machine(LE) != elf::EM_X86_64 {
            return Err(Error::NotElf);
        }
        let programs = header.program_headers(LE, bytes.bytes()).map_err(|_| Error::NotElf)?;
        let segments = programs.iter().filter_map(Segment::new).collect();
        // The guest may change directory before we look for the files beside this one.
        Ok(Self { path: std::path::absolute(path)?, bytes, segments, header })
    }

    pub fn modified(&self) -> Option<SystemTime> {
        self.path.metadata().ok()?.modified().ok()
    }

    pub fn bias(&self, mapped_at: u64, file_offset: u64) -> Option<u64> {
        // Segments can share a page of the file, and then the executable one is meant.
        let segment = (self.segments.iter())
            .filter(|s| (s.offsets.start & !(PAGE_SIZE - 1)..s.offsets.end).contains(&file_offset))
            .max_by_key(|s| s.executable)?;
        let address = segment.addresses.start.wrapping_sub(segment.offsets.start).wrapping_add(file_offset);
        Some(mapped_at.wrapping_sub(address))
    }

    /// The file's bytes from `address` to the end of its segment.
    pub fn bytes_from(&self, address: u64) -> Option<&[u8]> {
        let segment = self.segments.iter().find(|segment| segment.addresses.contains(&address))?;
        let start = segment.offsets.start.checked_add(address - segment.addresses.start)?;
        self.bytes.bytes().get(start as usize..segment.offsets.end as usize)
    }

    pub fn bytes_at(&self, range: Range<u64>) -> Option<&[u8]> {
        self.bytes_from(range.start)?.get(..range.end.checked_sub(range.start)? as usize)
    }

    pub fn program_header(&self, kind: elf::ProgramType) -> Option<&ProgramHeader64<LE>> {
        self.header.program_headers(LE, self.bytes.bytes()).ok()?.iter().find(|p| p.p_type(LE) == kind)
    }

    pub fn dynamic(&self, tag: elf::DynamicTag) -> Option<u64> {
        let entries = self.program_header(elf::PT_DYNAMIC)?.dynamic(LE, self.bytes.bytes()).ok()??;
        let mut entries = entries.iter().take_while(|entry| entry.d_tag(LE) != elf::DT_NULL);
        Some(entries.find(|entry| entry.d_tag(LE) == tag)?.d_val(LE))
    }

    /// The table whose address and size two dynamic entries give.
    pub fn dynamic_table(&self, address: elf::DynamicTag, size: elf::DynamicTag) -> Option<&[u8]> {
        self.bytes_from(self.dynamic(address)?)?.get(..self.dynamic(size)? as usize)
    }

    pub fn soname(&self) -> Option<&str> {
        let strings = self.dynamic_table(elf::DT_STRTAB, elf::DT_STRSZ)?;
        str::from_utf8(until_nul(strings.get(self.dynamic(elf::DT_SONAME)? as usize..)?)?).ok()
    }

    pub fn is_static(&self) -> bool {
        let is_pie = self.dynamic(elf::DT_FLAGS_1).is_some_and(|flags| flags & elf::DF_1_PIE.0 != 0);
        (self.header.e_type(LE) == elf::ET_EXEC || is_pie) && self.program_header(elf::PT_INTERP).is_none()
    }

    pub fn sections(&self) -> SectionTable<'_, Header> {
        self.header.sections(LE, self.bytes.bytes()).unwrap_or_default()
    }

    pub fn section_header(&self, name: &str) -> Option<&SectionHeader64<LE>> {
        let (_, section) = self.sections().section_by_name(LE, name.as_bytes())?;
        section.file_range(LE).is_some_and(|(_, size)| size > 0).then_some(section)
    }

    pub fn has_dwarf(&self) -> bool {
        self.section_header(".debug_info").or_else(|| self.section_header(".zdebug_info")).is_some()
    }

    /// A section's contents, decompressed if need be.
    pub fn section(&self, name: &str) -> Option<Bytes> {
        let Some(section) = self.section_header(name) else { return self.legacy_compressed_section(name) };
        let Some((header, offset, size)) = section.compression(LE, self.bytes.bytes()).ok()? else {
            let (offset, size) = section.file_range(LE)?;
            return self.file_range(offset, size);
        };
        let format = match header.ch_type(LE) {
            elf::ELFCOMPRESS_ZLIB => CompressionFormat::Zlib,
            elf::ELFCOMPRESS_ZSTD => CompressionFormat::Zstandard,
            _ => return None,
        };
        decompress(format, &self.file_range(offset, size)?, header.ch_size(LE))
    }

    fn legacy_compressed_section(&self, name: &str) -> Option<Bytes> {
        let section = self.section_header(&format!(".zdebug_{}", name.strip_prefix(".debug_")?))?;
        let data = section.data(LE, self.bytes.bytes()).ok()?;
        let (size, data) = data.strip_prefix(b"ZLIB")?.split_first_chunk()?;
        decompress(CompressionFormat::Zlib, data, u64::from_be_bytes(*size))
    }

    fn file_range(&self, offset: u64, size: u64) -> Option<Bytes> {
        let range = offset as usize..offset.checked_add(size)? as usize;
        (range.end <= self.bytes.bytes().len()).then(|| self.bytes.range(range))
    }

    pub fn build_id(&self) -> Option<&[u8]> {
        self.sections().iter().find_map(|section| {
            let mut notes = section.notes(LE, self.bytes.bytes()).ok()??;
            std::iter::from_fn(|| notes.next().ok()?)
                .find(|note| note.name() == elf::ELF_NOTE_GNU && note.n_type(LE) == elf::NT_GNU_BUILD_ID)
                .map(|note| note.desc())
        })
    }
}

impl Segment {
    fn new(header: &ProgramHeader64<LE>) -> Option<Self> {
        let (address, offset, flags) = (header.p_vaddr(LE), header.p_offset(LE), header.p_flags(LE));
        (header.p_type(LE) == elf::PT_LOAD).then_some(Self {
            addresses: address..address.checked_add(header.p_memsz(LE))?,
            offsets: offset..offset.checked_add(header.p_filesz(LE))?,
            writable: flags.contains(elf::PF_W),
            executable: flags.contains(elf::PF_X),
        })
    }
}

pub fn until_nul(bytes: &[u8]) -> Option<&[u8]> {
    Some(&bytes[..memchr::memchr(0, bytes)?])
}

fn decompress(format: CompressionFormat, data: &[u8], uncompressed_size: u64) -> Option<Bytes> {
    if uncompressed_size > ALWAYS_DECOMPRESSED.max(data.len() as u64 * LARGEST_RATIO) {
        return None;
    }
    let data = CompressedData { format, data, uncompressed_size };
    data.decompress().ok().map(Cow::into_owned).map(mapping::owned)
}
