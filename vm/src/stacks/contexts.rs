//! The calling-context tree: one small number for a place in the code and the calls that led there.
//!
//! Invariant: a node's key and context never change, and chains only lead to older nodes. So lookups take
//! no lock; one that a growing table overtakes may miss, and is made again under the lock.
//! Gives up: a call site appears once in a stack. Reaching it again goes back to its first node, or
//! two recursive calls would make contexts exponential.

use std::io;
use std::mem::offset_of;
use std::sync::Mutex;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use iced_x86::code_asm::*;
use iced_x86::{Code, IcedError, Instruction, MemoryOperand, Register};

use super::shadow::{FRAME_SIZE, Frame};
use crate::cpu::slot;
use crate::gate::{CodeAddr, Payload};
use crate::host::region::Region;
use crate::lock;
use crate::sites::SiteId;

/// A place in the code with its call stack. It is never zero, and is less than [`StackId::LIMIT`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StackId(pub u32);

impl StackId {
    pub const EMPTY: Self = Self(1);
    pub const LIMIT: u32 = (1 << 23) - 1;
}

/// The last ids are kept for stacks of one frame, so that a finding always names its own line.
const DEEP_LIMIT: u32 = StackId::LIMIT - (1 << 20);
const BUCKET_BITS: u32 = 22;
/// The buckets in use start few, so that they stay in the processor's caches.
const FIRST_BUCKETS: u32 = 1 << 10;
const MASK: usize = RECENT * 8;
const BUCKETS: usize = MASK + 64;
const BUCKET_BYTES: usize = BUCKETS + (4 << BUCKET_BITS);
const MULTIPLIER: u64 = 0x9e37_79b9_7f4a_7c15;

/// Recent answers, in front of the buckets. The sites of one function are numbered together, so its
/// answers under one parent share cache lines. An entry is a context above a tag, and the tag and the place
/// together tell any two questions apart.
const RECENT: usize = 1 << 16;
const RECENT_MULTIPLIER: u32 = 0x9e37;
const TAG_SCALE: u32 = 8;

/// The recent answers, a mask for the buckets in use, the buckets, then nodes of two words:
/// `parent << 32 | site`, and `next << 32 | context`. A bucket or
/// a `next` holds twice a node's index, which is its offset in words.
pub(crate) struct Contexts {
    table: Region,
    count: Mutex<u32>,
    exhausted: AtomicBool,
}

impl Contexts {
    pub fn new() -> io::Result<Self> {
        let table = Region::new(BUCKET_BYTES as u64 + (u64::from(StackId::LIMIT) + 1) * 16)?;
        table.half_words()[MASK / 4].store(FIRST_BUCKETS - 1, Relaxed);
        Ok(Self { table, count: Mutex::new(StackId::EMPTY.0 + 1), exhausted: AtomicBool::new(false) })
    }

    #[inline(always)]
    fn nodes(&self) -> &[AtomicU64] {
        &self.table.words()[BUCKET_BYTES / 8..]
    }

    #[inline(always)]
    fn bucket(&self, key: u64) -> &AtomicU32 {
        let (words, hash) = (self.table.half_words(), key.wrapping_mul(MULTIPLIER) >> (64 - BUCKET_BITS));
        &words[BUCKETS / 4 + (hash as u32 & words[MASK / 4].load(Relaxed)) as usize]
    }

    #[inline(always)]
    fn find(&self, key: u64) -> Option<StackId> {
        let mut at = self.bucket(key).load(Acquire) as usize;
        while at != 0 {
            let rest = self.nodes()[at + 1].load(Relaxed);
            if self.nodes()[at].load(Relaxed) == key {
                return Some(StackId(rest as u32));
            }
            at = (rest >> 32) as usize;
        }
        None
    }

    #[inline(always)]
    pub fn child(&self, parent: StackId, site: SiteId) -> StackId {
        let index = parent.0.wrapping_mul(RECENT_MULTIPLIER).wrapping_add(site.0) as usize % RECENT;
        let tag = Payload::naming(site).0.wrapping_mul(TAG_SCALE).wrapping_add(parent.0);
        let (recent, entry) = (&self.table.words()[index], self.table.words()[index].load(Relaxed));
        if entry as u32 == tag {
            return StackId((entry >> 32) as u32);
        }
        let context = self.search(parent, site);
        recent.store(u64::from(context.0) << 32 | u64::from(tag), Relaxed);
        context
    }

    #[inline(never)]
    fn search(&self, parent: StackId, site: SiteId) -> StackId {
        let key = u64::from(parent.0) << 32 | u64::from(Payload::naming(site).0);
        self.find(key).unwrap_or_else(|| self.add(key, parent, site))
    }

    #[cold]
    fn add(&self, key: u64, parent: StackId, site: SiteId) -> StackId {
        let mut count = lock(&self.count);
        if let Some(found) = self.find(key) {
            return found;
        }
        if *count >= if parent == StackId::EMPTY { StackId::LIMIT } else { DEEP_LIMIT } {
            drop(count);
            self.exhausted.store(true, Relaxed);
            return if parent == StackId::EMPTY { parent } else { self.child(StackId::EMPTY, site) };
        }
        let earlier = self.ancestry(parent).find(|&(_, seen)| seen == site);
        let context = earlier.map_or(StackId(*count), |(node, _)| node);
        self.nodes()[*count as usize * 2].store(key, Relaxed);
        self.chain(*count, context.0);
        *count += 1;
        let mask = &self.table.half_words()[MASK / 4];
        if *count > mask.load(Relaxed) / 2 && mask.load(Relaxed) < (1 << BUCKET_BITS) - 1 {
            let old = &self.table.half_words()[BUCKETS / 4..][..=mask.load(Relaxed) as usize];
            old.iter().for_each(|bucket| bucket.store(0, Relaxed));
            mask.store(mask.load(Relaxed) << 2 | 3, Relaxed);
            for node in StackId::EMPTY.0 + 1..*count {
                self.chain(node, self.nodes()[node as usize * 2 + 1].load(Relaxed) as u32);
            }
        }
        context
    }

    /// Puts a node that has its key at the head of its bucket.
    fn chain(&self, node: u32, context: u32) {
        let at = node as usize * 2;
        let bucket = self.bucket(self.nodes()[at].load(Relaxed));
        self.nodes()[at + 1].store(u64::from(bucket.load(Relaxed)) << 32 | u64::from(context), Relaxed);
        bucket.store(at as u32, Release);
    }

    /// A stack's nodes and their sites, innermost first.
    pub fn ancestry(&self, stack: StackId) -> impl Iterator<Item = (StackId, SiteId)> {
        let mut node = stack;
        std::iter::from_fn(move || {
            let key = self.nodes().get(node.0 as usize * 2)?.load(Relaxed);
            let this = std::mem::replace(&mut node, StackId((key >> 32) as u32));
            (key != 0).then(|| (this, Payload(key as u32).site()))
        })
    }

    pub fn count(&self) -> u32 {
        *lock(&self.count)
    }

    /// Whether some stacks were cut short for lack of ids.
    pub fn is_exhausted(&self) -> bool {
        self.exhausted.load(Relaxed)
    }

    /// A word that must be aligned, since the guest may have set the alignment-check flag.
    pub fn emit_address(&self, asm: &mut CodeAssembler) -> Result<(), IcedError> {
        asm.dq(&[self.table.start()])
    }

    /// Emits the twin of [`super::ShadowStack::context`], as a routine for the host stack.
    ///
    /// In: `eax`, the payload of an access. Out: `eax`, its context, or zero if that is not in the
    /// tree yet. Clobbers `rcx`, `rdx` and the flags. `address` is from [`Contexts::emit_address`].
    pub fn emit_current(&self, asm: &mut CodeAssembler, address: CodeAddr) -> Result<(), IcedError> {
        let [
            mut child,
            mut search,
            mut compare,
            mut chain,
            mut unnamed,
            mut outwards,
            mut inwards,
            mut unknown,
        ] = std::array::from_fn(|_| asm.create_label());
        let (site, context) = (offset_of!(Frame, site) as i32, offset_of!(Frame, context) as i32);
        asm.mov(rdx, slot!(shadow_sp))?;
        asm.mov(edx, rdx + context)?;
        asm.test(edx, edx)?;
        asm.jz(unnamed)?;

        // In: the parent in `edx`.
        let site_shift = Payload::naming(SiteId(1)).0.ilog2();
        let find_recent = |asm: &mut CodeAssembler| {
            asm.imul_3(ecx, edx, RECENT_MULTIPLIER << site_shift)?;
            asm.add(ecx, eax)?;
            asm.and(ecx, (RECENT as u32 - 1) << site_shift)?;
            asm.shr(ecx, site_shift - 3)?;
            let address = MemoryOperand::with_base_displ(Register::RIP, address.0 as i64);
            asm.add_instruction(Instruction::with2(Code::Add_r64_rm64, Register::RCX, address)?)
        };
        asm.set_label(&mut child)?;
        find_recent(asm)?;
        asm.mov(rcx, ptr(rcx))?;
        asm.lea(edx, rdx + rax * TAG_SCALE)?;
        asm.cmp(edx, ecx)?;
        asm.jne(search)?;
        asm.shr(rcx, 32)?;
        asm.mov(eax, ecx)?;
        asm.ret()?;

        asm.set_label(&mut search)?;
        asm.lea(ecx, rax * TAG_SCALE)?;
        asm.sub(edx, ecx)?;
        find_recent(asm)?;
        asm.push(rcx)?;
        asm.lea(ecx, rdx + rax * TAG_SCALE)?;
        asm.push(rcx)?;
        asm.shl(rdx, 32)?;
        asm.or(rdx, rax)?;
        asm.mov(rax, MULTIPLIER)?;
        asm.imul_2(rax, rdx)?;
        asm.shr(rax, 64 - BUCKET_BITS)?;
        asm.mov(rcx, self.table.start())?;
        asm.and(eax, rcx + MASK as i32)?;
        asm.mov(eax, rcx + rax * 4 + BUCKETS as i32)?;
        asm.set_label(&mut compare)?;
        asm.cmp(rdx, rcx + rax * 8 + BUCKET_BYTES as i32)?;
        asm.jne(chain)?;
        asm.mov(eax, rcx + rax * 8 + (BUCKET_BYTES as i32 + 8))?;
        asm.mov(rsp + 4, eax)?;
        asm.pop(rdx)?;
        asm.pop(rcx)?;
        asm.mov(ptr(rcx), rdx)?;
        asm.ret()?;
        asm.set_label(&mut chain)?;
        asm.mov(eax, rcx + rax * 8 + (BUCKET_BYTES as i32 + 12))?;
        asm.test(eax, eax)?;
        asm.jnz(compare)?;
        asm.add(rsp, 16)?;
        asm.ret()?;

        // A frame gets its context when it first needs one. The bottom frame always has one.
        asm.set_label(&mut unnamed)?;
        asm.push(rsi)?;
        asm.push(rax)?;
        asm.mov(rsi, slot!(shadow_sp))?;
        asm.set_label(&mut outwards)?;
        asm.add(rsi, FRAME_SIZE as i32)?;
        asm.mov(edx, rsi + context)?;
        asm.test(edx, edx)?;
        asm.jz(outwards)?;
        asm.set_label(&mut inwards)?;
        asm.sub(rsi, FRAME_SIZE as i32)?;
        asm.mov(eax, rsi + site)?;
        asm.call(child)?;
        asm.test(eax, eax)?;
        asm.jz(unknown)?;
        asm.mov(rsi + context, eax)?;
        asm.mov(edx, eax)?;
        asm.cmp(rsi, slot!(shadow_sp))?;
        asm.jne(inwards)?;
        asm.pop(rax)?;
        asm.pop(rsi)?;
        asm.jmp(child)?;
        asm.set_label(&mut unknown)?;
        asm.pop(rcx)?;
        asm.pop(rsi)?;
        asm.ret()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn recursion_folds_to_the_first_visit() {
        let contexts = Contexts::new().unwrap();
        let path =
            |sites: &[u32]| sites.iter().fold(StackId::EMPTY, |at, &site| contexts.child(at, SiteId(site)));
        assert_eq!(path(&[1, 2, 3, 2, 3, 2, 4]), path(&[1, 2, 4]));
        let sites: Vec<_> = contexts.ancestry(path(&[1, 2, 3, 5])).map(|(_, site)| site.0).collect();
        assert_eq!(sites, [5, 3, 2, 1]);
    }
}
