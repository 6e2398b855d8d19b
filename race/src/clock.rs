//! The vector clock of a synchronisation object: all that its releasers knew.

use smallvec::SmallVec;

use crate::mapping::LANES;
use crate::record::Epoch;

/// By slot, the latest epoch that is ordered before whoever acquires this.
#[derive(Clone, Debug, Default)]
pub struct Clock {
    pub(crate) entries: SmallVec<[[u32; LANES]; 2]>,
    pub(crate) generation: u32,
}

impl Clock {
    pub fn clear(&mut self) {
        self.entries.clear();
    }

    #[inline(never)]
    pub(crate) fn make_room(&mut self, generation: u32, groups: usize) {
        if std::mem::replace(&mut self.generation, generation) != generation {
            self.clear();
        }
        self.entries.resize(self.entries.len().max(groups), [0; LANES]);
    }

    /// Adds a later epoch of a thread that has released to this before.
    #[inline]
    pub(crate) fn raise(&mut self, epoch: Epoch) {
        if let Some(entry) = self.entries.as_flattened_mut().get_mut(epoch.slot()) {
            *entry = epoch.0.max(*entry);
        }
    }

    /// Adds what `other` has. Whichever is from before a reset counts as empty.
    pub fn join(&mut self, other: &Self) {
        if other.generation > self.generation {
            self.clone_from(other);
        } else if other.generation == self.generation {
            self.entries.resize(self.entries.len().max(other.entries.len()), [0; LANES]);
            let pairs = self.entries.as_flattened_mut().iter_mut().zip(other.entries.as_flattened());
            pairs.for_each(|(own, &theirs)| *own = theirs.max(*own));
        }
    }
}
