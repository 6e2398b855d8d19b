//! A thread's shadow call stack.
//!
//! Translated calls and returns run on it as real `call` and `ret`, which keeps return prediction.
//!
//! Invariant: it is never empty, and its bottom frame has a context and a landing that fits nothing.
//! Gives up: it is a guess. Every landing checks the guest's own return address, so a wrong frame
//! costs a wrong stack in a report, never a wrong jump. A full stack forgets its outer half.

use std::io;
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;

use super::{Contexts, StackId};
use crate::addr::{GuestAddr, PAGE};
use crate::cpu::{self, Cpu};
use crate::gate::{CodeAddr, Payload};
use crate::host::region::Region;
use crate::lock;
use crate::sites::SiteId;

#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub(crate) struct Frame {
    pub landing: CodeAddr,
    pub site: Payload,
    /// A [`StackId`], or zero until one is needed.
    pub context: u32,
    /// Where the guest's return address is.
    pub sp: GuestAddr,
}

pub(crate) const FRAME_SIZE: u64 = size_of::<Frame>() as u64;
const SIZE: u64 = FRAME_SIZE << 20;

impl Frame {
    pub fn new(site: SiteId, sp: GuestAddr, landing: CodeAddr) -> Self {
        Self { landing, site: Payload::naming(site), context: 0, sp }
    }

    pub fn is_boundary(&self) -> bool {
        self.site.site() == SiteId::BOUNDARY
    }
}

/// The memory of threads that have ended. Mapping it afresh would slow every thread's start.
static SPARE: Mutex<Vec<Region>> = Mutex::new(Vec::new());

pub(crate) struct ShadowStack(Region);

impl ShadowStack {
    pub fn new() -> io::Result<Self> {
        let spare = lock(&SPARE).pop();
        spare.map_or_else(|| Region::stack(SIZE), Ok).map(Self)
    }

    pub fn recycle(self) {
        lock(&SPARE).push(self.0);
    }

    /// Makes this the running thread's stack, with only a bottom frame.
    pub fn start(&self, cpu: &mut Cpu, base: GuestAddr, wrong_return: CodeAddr) {
        let limits = &cpu::mailbox().shadow_limits;
        limits[0].store(self.0.start(), Relaxed);
        limits[1].store(self.0.end(), Relaxed);
        let bottom = Frame { context: StackId::EMPTY.0, ..Frame::new(SiteId::BOUNDARY, base, wrong_return) };
        self.replace(cpu, &[bottom]);
    }

    /// Innermost first.
    #[inline]
    pub fn frames<'a>(&self, cpu: &'a mut Cpu) -> &'a mut [Frame] {
        debug_assert!((self.0.start()..self.0.end()).contains(&cpu.shadow_sp));
        let depth = (self.0.end() - cpu.shadow_sp) / FRAME_SIZE;
        // SAFETY: the frames lie in our region, and only the holder of `cpu` or its emitted code uses them.
        unsafe { std::slice::from_raw_parts_mut(cpu.shadow_sp as *mut Frame, depth as usize) }
    }

    #[inline(always)]
    pub fn top<'a>(&self, cpu: &'a mut Cpu) -> &'a mut Frame {
        // SAFETY: as for `frames`, and the stack is never empty.
        unsafe { &mut *(cpu.shadow_sp as *mut Frame) }
    }

    pub fn replace(&self, cpu: &mut Cpu, frames: &[Frame]) {
        cpu.shadow_sp = self.0.end() - frames.len() as u64 * FRAME_SIZE;
        self.frames(cpu).copy_from_slice(frames);
    }

    pub fn push(&self, cpu: &mut Cpu, frame: Frame) {
        if cpu.shadow_sp - FRAME_SIZE < self.0.start() + PAGE {
            // SAFETY: the range is this stack's frames, which nothing borrows.
            cpu.shadow_sp = unsafe { make_room(cpu.shadow_sp, self.0.end()) };
        }
        cpu.shadow_sp -= FRAME_SIZE;
        self.frames(cpu)[0] = frame;
    }

    #[inline]
    pub fn pop(&self, cpu: &mut Cpu, count: usize) {
        assert!(cpu.shadow_sp + count as u64 * FRAME_SIZE < self.0.end());
        cpu.shadow_sp += count as u64 * FRAME_SIZE;
    }

    /// The context of `site`, reached through the calls on this stack.
    #[inline(always)]
    pub fn context(&self, cpu: &mut Cpu, contexts: &Contexts, site: SiteId) -> StackId {
        let top = self.top(cpu).context;
        contexts.child(if top != 0 { StackId(top) } else { self.name_frames(cpu, contexts) }, site)
    }

    #[inline(never)]
    fn name_frames(&self, cpu: &mut Cpu, contexts: &Contexts) -> StackId {
        let frames = self.frames(cpu);
        let named = frames.iter().position(|frame| frame.context != 0).unwrap_or(0);
        let mut context = StackId(frames[named].context);
        for frame in frames[..named].iter_mut().rev() {
            context = contexts.child(context, frame.site.site());
            frame.context = context.0;
        }
        context
    }
}

/// Drops the outer half of a full stack but for its bottom frame, and returns the new `top`.
///
/// # Safety
/// `top..end` must be the whole of a shadow stack in use, which nothing borrows. Its innermost frame
/// may be unfinished.
pub(crate) unsafe fn make_room(top: u64, end: u64) -> u64 {
    let dropped = (end - top) / FRAME_SIZE / 2 * FRAME_SIZE;
    let kept = end - FRAME_SIZE - dropped - top;
    // SAFETY: both ranges lie in `top..end`.
    unsafe { std::ptr::copy(top as *const u8, (top + dropped) as *mut u8, kept as usize) };
    top + dropped
}
