//! The guest's floating-point and vector state.
//!
//! Invariant: the gate saves `xmm0`-`xmm15` and nothing else, so the rest of that state stays in the
//! hardware while the engine runs. Engine code uses plain SSE only. Whatever may reach the C
//! library's or a crate's AVX code runs inside [`with_vector_state_saved`].

use std::arch::asm;
use std::arch::x86_64::{__cpuid_count, _xgetbv};
use std::mem::MaybeUninit;
use std::sync::LazyLock;

const X87_AND_SSE: u64 = 0b11;
const UP_TO_AVX512: u64 = 0xe7;
const PROTECTION_KEYS: u64 = 1 << 9;
const TILE_DATA: u64 = 1 << 18;

const MXCSR: usize = 24;
const XMM: usize = 160;
const HEADER: usize = 512;
pub(crate) const MINIMUM_SIZE: usize = HEADER + 64;

/// Runs `work`, which may then use any vector register.
pub fn with_vector_state_saved<R>(work: impl FnOnce() -> R) -> R {
    #[repr(align(64))]
    struct Area(#[expect(dead_code)] [u8; 2688]);
    let mut area = MaybeUninit::<Area>::uninit();
    let area = area.as_mut_ptr().cast::<u8>();
    // SAFETY: the area is aligned and holds every component up to AVX-512, and its header is zeroed.
    unsafe {
        area.add(HEADER).write_bytes(0, 64);
        save(area, UP_TO_AVX512);
    }
    let result = work();
    // SAFETY: the area is as `xsave` left it.
    unsafe { restore(area, UP_TO_AVX512) };
    result
}

unsafe fn save(area: *mut u8, mask: u64) {
    // SAFETY: the caller's area is aligned and large enough for the mask.
    unsafe { asm!("xsave64 [{}]", in(reg) area, in("eax") mask as u32, in("edx") (mask >> 32) as u32) };
}

unsafe fn restore(area: *const u8, mask: u64) {
    // SAFETY: the caller's area is valid, and the compiler is told that every vector register changes.
    unsafe {
        asm!("xrstor64 [{}]", in(reg) area, in("eax") mask as u32, in("edx") (mask >> 32) as u32, clobber_abi("C"));
    }
}

/// The guest's `k{number}`, far more cheaply than `xsave` gives it. `None` if the masks are only 16 bits.
pub(crate) fn live_opmask(number: usize) -> Option<u64> {
    macro_rules! read {
        ($($register:literal)*) => {
            match number {
                $($register => {
                    let mask;
                    // SAFETY: the processor has the instruction, which changes nothing but its output.
                    unsafe { asm!(concat!("kmovq {}, k", $register), out(reg) mask, options(nostack, preserves_flags)) };
                    Some(mask)
                })*
                _ => None,
            }
        };
    }
    if is_x86_feature_detected!("avx512bw") { read!(1 2 3 4 5 6 7) } else { None }
}

struct Layout {
    components: u64,
    size: usize,
    size_without_tiles: usize,
}

/// Asked for once: `cpuid` takes microseconds in a virtual machine.
static LAYOUT: LazyLock<Layout> = LazyLock::new(|| {
    // SAFETY: the engine refuses to start on a processor without `xsave`.
    let components = unsafe { _xgetbv(0) } & !PROTECTION_KEYS;
    let size = __cpuid_count(0xd, 0).ebx as usize;
    let tiles = if components & TILE_DATA == 0 { size } else { __cpuid_count(0xd, 18).ebx as usize };
    Layout { components, size, size_without_tiles: tiles }
});

#[derive(Clone, Copy)]
#[repr(align(64))]
struct Line(#[expect(dead_code)] [u8; 64]);

/// The whole state, in the standard `xsave` format that signal frames use.
pub(crate) struct VectorState(Vec<Line>);

impl VectorState {
    /// The state in which a program or a signal handler starts.
    pub fn initial() -> Self {
        let mut state = Self(vec![Line([0; 64]); LAYOUT.size.div_ceil(64)]);
        state.bytes()[MXCSR..MXCSR + 4].copy_from_slice(&0x1f80u32.to_le_bytes());
        state
    }

    /// The guest's state, given the registers that the gate saved.
    pub fn capture(xmm: &[[u64; 2]; 16]) -> Self {
        let mut state = Self::initial();
        // SAFETY: the area is aligned, zeroed, and of the size that the processor asks for.
        unsafe { save(state.bytes().as_mut_ptr(), LAYOUT.components) };
        for (index, half) in xmm.as_flattened().iter().enumerate() {
            state.set_word(XMM + index * 8, *half);
        }
        state.set_word(HEADER, state.word(HEADER) | X87_AND_SSE);
        state
    }

    /// Makes this the guest's state. Its first `valid` bytes came from the guest, and may be anything.
    pub fn install(mut self, valid: usize, xmm: &mut [[u64; 2]; 16]) {
        let mut present =
            if valid < MINIMUM_SIZE { X87_AND_SSE } else { self.word(HEADER) & LAYOUT.components };
        if valid < LAYOUT.size {
            present &= !TILE_DATA;
        }
        self.bytes()[HEADER..MINIMUM_SIZE].fill(0);
        self.set_word(HEADER, present);
        self.set_word(MXCSR, self.word(MXCSR) & 0xffff);
        for (index, half) in xmm.as_flattened_mut().iter_mut().enumerate() {
            *half = if present & 0b10 == 0 { 0 } else { self.word(XMM + index * 8) };
        }
        // SAFETY: the header and MXCSR, the only fields that can make `xrstor` fault, were just cleaned.
        unsafe { restore(self.bytes().as_ptr(), LAYOUT.components) };
    }

    /// The components that a signal frame carries, and their size. Tiles come only when in use.
    pub fn extent(&self) -> (u64, usize) {
        if self.word(HEADER) & TILE_DATA == 0 {
            (LAYOUT.components & !TILE_DATA, LAYOUT.size_without_tiles)
        } else {
            (LAYOUT.components, LAYOUT.size)
        }
    }

    pub fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: a `Line` is 64 initialised bytes.
        unsafe { std::slice::from_raw_parts_mut(self.0.as_mut_ptr().cast(), self.0.len() * 64) }
    }

    pub fn word(&self, offset: usize) -> u64 {
        assert!(offset + 8 <= self.0.len() * 64);
        // SAFETY: in bounds, as just asserted.
        unsafe { self.0.as_ptr().byte_add(offset).cast::<u64>().read_unaligned() }
    }

    pub fn set_word(&mut self, offset: usize, value: u64) {
        self.bytes()[offset..offset + 8].copy_from_slice(&value.to_le_bytes());
    }

    /// Where a component starts, if it holds anything but zeros.
    fn component(&self, index: u32) -> Option<usize> {
        static OFFSETS: LazyLock<[usize; 8]> =
            LazyLock::new(|| std::array::from_fn(|index| __cpuid_count(0xd, index as u32).ebx as usize));
        (self.word(HEADER) >> index & 1 == 1).then(|| OFFSETS[index as usize])
    }

    pub fn opmask(&self, number: usize) -> u64 {
        self.component(5).map_or(0, |start| self.word(start + number * 8))
    }

    /// The 64-bit word `index` of `zmm{number}`.
    pub fn vector_word(&self, number: usize, index: usize) -> u64 {
        let place = match (number, index) {
            (0..16, 0..2) => Some(XMM + number * 16 + index * 8),
            (0..16, 2..4) => self.component(2).map(|start| start + number * 16 + (index - 2) * 8),
            (0..16, _) => self.component(6).map(|start| start + number * 32 + (index - 4) * 8),
            _ => self.component(7).map(|start| start + (number - 16) * 64 + index * 8),
        };
        place.map_or(0, |offset| self.word(offset))
    }

    /// The rows and the bytes in each row of an AMX tile.
    pub fn tile_shape(&self, tile: usize) -> (u64, u64) {
        static CONFIG: LazyLock<usize> = LazyLock::new(|| __cpuid_count(0xd, 17).ebx as usize);
        if self.word(HEADER) >> 17 & 1 == 0 {
            return (0, 0);
        }
        (self.word(*CONFIG + 48 + tile) & 0xff, self.word(*CONFIG + 16 + tile * 2) & 0xffff)
    }
}
