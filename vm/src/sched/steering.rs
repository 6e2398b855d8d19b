//! Wakes the next thread on the core that the last one is leaving.
//!
//! The kernel wakes a thread on an idle core if there is one. With a single permit that is always the
//! wrong place: the core has to be roused, its caches are cold, and the first core then goes idle. So
//! the sleeper's affinity is narrowed to this core for as long as it takes to wake it.
//!
//! Invariant: a thread has its own mask again before any guest code runs. So the guest and its children
//! see nothing, and the kernel stays free to spread busy processes over the cores.
//! Gives up: another process can see the narrow mask for a microsecond, and a change that it makes just
//! then is lost. The kernel takes the mask that is put back as chosen, and keeps to it if the cpuset grows.

use std::sync::LazyLock;

use syscalls::Sysno;

use crate::host::call::{address, address_mut, call};

/// As many cores as `cpu_set_t` has. On a larger machine no thread is steered.
type Mask = [u64; 16];

/// In place of a kernel id.
pub(super) const CALLER: u32 = 0;

/// How many the process may use. The standard library would open files among the guest's to answer.
pub(super) static CORES: LazyLock<usize> = LazyLock::new(|| {
    mask_of(std::process::id()).map_or(1, |mask| mask.iter().map(|word| word.count_ones() as usize).sum())
});

/// A thread that can only run on this core until this is dropped.
pub(super) struct Steered {
    kernel_id: u32,
    own_mask: Mask,
}

impl Steered {
    /// `None` if the thread may not run here, or could run nowhere else.
    pub fn here(kernel_id: u32) -> Option<Self> {
        let (mut core, own_mask, mut only_here) = (0u32, mask_of(kernel_id)?, Mask::default());
        call(Sysno::getcpu, [address_mut(&mut core)]).ok()?;
        let (word, bit) = (core as usize / 64, 1 << (core % 64));
        *only_here.get_mut(word)? = bit;
        let worthwhile = own_mask[word] & bit != 0 && own_mask != only_here;
        (worthwhile && set_mask(kernel_id, &only_here)).then(|| Self { kernel_id, own_mask })
    }

    /// Undoes what a thread has inherited from this one.
    pub fn release_heir(&self, kernel_id: u32) {
        set_mask(kernel_id, &self.own_mask);
    }
}

impl Drop for Steered {
    fn drop(&mut self) {
        set_mask(self.kernel_id, &self.own_mask);
    }
}

fn mask_of(kernel_id: u32) -> Option<Mask> {
    let mut mask = Mask::default();
    call(Sysno::sched_getaffinity, [kernel_id.into(), size_of::<Mask>() as u64, address_mut(&mut mask)])
        .ok()?;
    Some(mask)
}

fn set_mask(kernel_id: u32, mask: &Mask) -> bool {
    call(Sysno::sched_setaffinity, [kernel_id.into(), size_of::<Mask>() as u64, address(mask)]).is_ok()
}
