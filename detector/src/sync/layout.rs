//! What a mutex or a semaphore of glibc's or musl's says about itself. A mutex is asked only on the way to a
//! complaint, since calls alone do not show its type, or that a lone thread has overwritten it.
//!
//! Invariant: no field that one library uses for its type has a meaning in the other.

use vm::{GuestAddr, memory};

const RECURSIVE: u32 = 1;
const ERROR_CHECKING: u32 = 2;

#[derive(Default)]
pub(super) struct MutexState {
    /// An unlock by another thread fails, and leaves it held.
    pub checks_owner: bool,
    pub is_robust: bool,
    /// Its owner has locked it more than once.
    pub is_relocked: bool,
    /// Only glibc leaves a trace of this.
    pub is_destroyed: bool,
}

impl MutexState {
    /// Of musl's mutexes, only one that is held can be read.
    pub fn read(address: u64) -> Self {
        let Ok(words) = memory::read_words::<3>(GuestAddr(address)) else { return Self::default() };
        let field = |index: usize| (words[index / 2] >> (index % 2 * 32)) as u32;
        let (glibc_type, glibc_count) = (field(4), field(1));
        let (musl_type, musl_lock, musl_relocks) = (field(0), field(1), field(5));
        let (kind, is_robust, inherits_priority, has_relocks) = match glibc_type {
            u32::MAX => return Self { is_destroyed: true, ..Self::default() },
            0 if musl_lock != 0 => (musl_type % 4, musl_type & 4 != 0, musl_type & 8 != 0, musl_relocks > 0),
            _ => (glibc_type % 4, glibc_type & 16 != 0, glibc_type & 32 != 0, glibc_count > 1),
        };
        Self {
            checks_owner: matches!(kind, RECURSIVE | ERROR_CHECKING) || is_robust || inherits_priority,
            is_robust,
            is_relocked: kind == RECURSIVE && has_relocks,
            is_destroyed: false,
        }
    }
}

/// How many posts nobody has taken. musl notes sleepers in the top bit, or once did in all.
pub(super) fn semaphore_value(semaphore: u64) -> u32 {
    memory::read_u32(GuestAddr(semaphore))
        .ok()
        .filter(|&value| value != u32::MAX)
        .map_or(0, |value| value << 1 >> 1)
}
