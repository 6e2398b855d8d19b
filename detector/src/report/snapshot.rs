//! What each thread runs or awaits, while all of them are stopped.

use reports::{ThreadState, What};
use vm::Guest;

use crate::Detector;
use crate::event::Event;
use crate::sync::Awaited;
use crate::threads::Thread;

impl Detector {
    pub(crate) fn thread_states(&self, threads: &mut [(&mut Thread, Guest)]) -> Vec<ThreadState> {
        // Looking at a thread is no event of its own, and so must change nothing in it.
        let state =
            |(thread, guest): &mut (&mut Thread, Guest)| Event { detector: self, thread, guest }.state();
        threads.iter_mut().map(state).collect()
    }
}

impl Event<'_, '_> {
    fn state(&mut self) -> ThreadState {
        let system_call = self.guest.system_call().map(|call| match call.row {
            Some(row) => row.name().to_owned(),
            None => call.number.to_string(),
        });
        let doing = self.present(if system_call.is_some() { What::Call } else { What::Run });
        let Some(awaited) = self.awaited_now() else {
            return ThreadState { event: doing, system_call, blocked_by: Vec::new() };
        };
        let blocked_by = match awaited {
            Awaited::Thread(target) => vec![target.0],
            awaited => self.holds_against(awaited).iter().map(|hold| hold.thread.0).collect(),
        };
        ThreadState { event: self.as_wait(doing, awaited), system_call, blocked_by }
    }
}
