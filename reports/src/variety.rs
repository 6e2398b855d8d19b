//! Decides which further occurrences of a cause are worth saving.
//!
//! Invariant: whatever one filter option can ask about (a thread, function, file or module) is in some saved
//! occurrence if it was in any, so the option keeps the same causes afterwards as it would have live.
//! Gives up: two options that are met together only in an unsaved occurrence, and the numbers, though not
//! the names, of a cause's threads past the first few hundred.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};

use crate::filter::module_of;
use crate::{CauseId, Finding};

const MOST_THREAD_NUMBERS: usize = 256;

#[derive(Default)]
pub(crate) struct Variety {
    hasher: RandomState,
    causes: HashMap<CauseId, Known>,
}

#[derive(Default)]
struct Known {
    /// Hashes.
    facts: HashSet<u64>,
    thread_numbers: usize,
}

#[derive(Hash)]
enum Fact<'a> {
    Thread { number: u32, command: &'a [String] },
    Names([Option<&'a str>; 2]),
    Module(Option<&'a str>),
    Frame([Option<&'a str>; 3]),
}

impl Variety {
    /// Takes note of an occurrence, and says whether it has anything that the earlier ones lacked.
    pub fn add(&mut self, finding: &Finding) -> bool {
        let known = self.causes.entry(finding.id).or_default();
        let before = known.facts.len();
        let mut add = |fact: Fact| known.facts.insert(self.hasher.hash_one(fact));
        for event in &finding.events {
            let thread = &event.thread;
            let number = Fact::Thread { number: thread.id, command: &finding.process.command };
            if known.thread_numbers < MOST_THREAD_NUMBERS && add(number) {
                known.thread_numbers += 1;
            }
            add(Fact::Names([thread.name.as_deref(), thread.start_function.as_deref()]));
            add(Fact::Module(module_of(event)));
            for frame in &event.stack {
                add(Fact::Frame([&frame.scope, &frame.function, &frame.file].map(Option::as_deref)));
            }
        }
        known.facts.len() > before
    }
}
