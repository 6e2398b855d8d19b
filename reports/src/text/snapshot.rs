//! A snapshot as text.
//!
//! Invariant: threads share a paragraph only if nothing but their numbers and names tells them apart.

use std::collections::HashMap;

use super::wording::{abridged, thread_name, verb};
use super::{ERROR, NOTE, PLAIN, TextFormat};
use crate::{Occasion, Snapshot, ThreadState, What};

impl Snapshot {
    pub fn headline(&self) -> String {
        match (self.occasion, &self.signal) {
            (Occasion::Timeout, _) => "the time limit ran out; this is what each thread was doing".to_owned(),
            (_, Some(signal)) => format!("killed by {signal}; this is what each thread was doing"),
            (_, None) => "this is what each thread was doing".to_owned(),
        }
    }
}

impl ThreadState {
    /// Such as "waits for `ledger`, held by thread 3".
    pub fn activity(&self) -> String {
        let others = abridged(self.blocked_by.iter().map(|id| format!("thread {id}")).collect()).join(", ");
        match (self.event.what, &self.system_call) {
            (What::Call, Some(name)) => format!("is in the system call `{name}`"),
            _ if others.is_empty() => verb(&self.event),
            (What::Join, _) => format!("waits for {others} to end"),
            _ => format!("{}, held by {others}", verb(&self.event)),
        }
    }
}

impl TextFormat {
    pub fn snapshot(self, snapshot: &Snapshot, name_process: bool) -> String {
        let mut page = self.page(String::new());
        let (style, tag) =
            if snapshot.occasion == Occasion::Timeout { (ERROR, "error[timeout]") } else { (NOTE, "note") };
        page.tagged(style, tag, &snapshot.headline());
        if name_process {
            page.process(snapshot.pid, &snapshot.process);
        }
        for (first, alike) in self.grouped(&snapshot.threads) {
            page.event(&format!("{} {}", thread_name(&first.event.thread), first.activity()), &first.event);
            if !alike.is_empty() {
                page.line(2, PLAIN, &format!("likewise {}", abridged(alike).join(", ")));
            }
        }
        page.text + "\n"
    }

    /// Each thread that differs from those before it, with the names of the later ones that do not.
    fn grouped(self, threads: &[ThreadState]) -> Vec<(&ThreadState, Vec<String>)> {
        let (mut groups, mut known) = (Vec::<(_, Vec<_>)>::new(), HashMap::new());
        for state in threads {
            let mut paragraph = self.page(String::new());
            paragraph.event(&state.activity(), &state.event);
            let index = *known.entry(paragraph.text).or_insert(groups.len());
            match groups.get_mut(index) {
                Some((_, alike)) => alike.push(thread_name(&state.event.thread)),
                None => groups.push((state, Vec::new())),
            }
        }
        groups
    }
}
