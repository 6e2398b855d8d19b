//! Keeps a new thread back for a moment when threads run at once.
//!
//! Natively a creator is well on its way before the new thread runs. Here it stops to translate, so a short
//! thread could end before its creator has so much as dropped the handle, which orders the two and hides their races.
//!
//! Invariant: the wait is bounded, whatever the creator does.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::Duration;

use super::Schedule;
use crate::engine::Engine;
use crate::{ThreadId, lock};

/// By then the code is translated, and a program that makes many threads should not pay for each.
const LAST_HELD_BACK: u32 = 32;
const STEP: Duration = Duration::from_millis(2);
const MOST_STEPS: usize = 25;

/// The creator drops this at its next system call.
pub(crate) struct HeadStart {
    _ends_on_drop: Sender<()>,
}

pub(crate) struct Handicap(Receiver<()>);

/// `latest` is the thread that was made before this one.
pub(crate) fn head_start(schedule: Schedule, latest: ThreadId) -> Option<(HeadStart, Handicap)> {
    (schedule == Schedule::Parallel && latest.0 < LAST_HELD_BACK).then(|| {
        let (sender, receiver) = mpsc::channel();
        (HeadStart { _ends_on_drop: sender }, Handicap(receiver))
    })
}

impl Handicap {
    /// Returns when the head start ends, or once nothing has been translated for a while. The caller keeps
    /// its permit, so that no `fork` finds it holding the cache's lock.
    pub fn wait(self, engine: &Engine) {
        let mut translated = None;
        for _ in 0..MOST_STEPS {
            let now = Some(lock(&engine.cache).next_link());
            if std::mem::replace(&mut translated, now) == now
                || self.0.recv_timeout(STEP) != Err(RecvTimeoutError::Timeout)
            {
                return;
            }
        }
    }
}
