//! Decides which further occurrences of a cause are worth saving.
//!
//! Invariant: a thread is saved with every set of functions, files and modules that it occurred with, so
//! filters, alone or together, keep the same causes afterwards as they would have live.
//! Gives up: every pair of threads, whose number is the square of theirs. It matters only to a thread that
//! `--thread` keeps and `--exclude-thread` drops, for then its partner decides.

use std::collections::{BTreeSet, HashSet};
use std::hash::{BuildHasher, RandomState};

use crate::Finding;
use crate::filter::module_of;

#[derive(Default)]
pub(crate) struct Variety {
    hasher: RandomState,
    /// Hashes of a cause, the code of an occurrence, and one of its threads.
    seen: HashSet<u64>,
}

impl Variety {
    /// Takes note of an occurrence, and says whether it has anything that the earlier ones lacked.
    pub fn add(&mut self, finding: &Finding) -> bool {
        let events = || finding.events.iter();
        let frames = events().flat_map(|event| &event.stack);
        let places: BTreeSet<_> = frames.map(|frame| [&frame.scope, &frame.function, &frame.file]).collect();
        let modules: BTreeSet<_> = events().map(module_of).collect();
        let code = self.hasher.hash_one((finding.id, &finding.process.command, places, modules));
        let before = self.seen.len();
        let threads = events().map(|event| &event.thread);
        self.seen.extend(
            threads
                .map(|thread| self.hasher.hash_one((code, thread.id, &thread.name, &thread.start_function))),
        );
        self.seen.len() > before
    }
}
