//! The end of a `std::thread::scope`, which waits for its threads without joining them.
//!
//! The lock order counts only the waits that it is told of. A scope has
//! ended once its frame has gone from the stack of the thread that opened it.
//! Gives up: a scope that was inlined into code with no debug information, and one that is opened again
//! from the same place, which is taken to have lasted all along.

use std::hash::BuildHasher;

use reports::Frame;
use rustc_hash::FxBuildHasher;
use vm::{ThreadId, with_spare_descriptors, with_vector_state_saved};

use crate::event::Event;
use crate::lock;

/// The threads that one thread has started in its outermost scope.
#[derive(Default)]
pub(crate) struct Scope {
    /// A hash of the calls that opened it.
    place: Option<u64>,
    members: Vec<ThreadId>,
}

/// Whether the frame is of that function, in either of rustc's schemes of names.
fn is(frame: &Frame, function: &str) -> bool {
    let rest = frame.function.as_deref().and_then(|name| name.strip_prefix(function));
    rest.is_some_and(|rest| rest.is_empty() || rest.starts_with("::<") && rest.ends_with('>'))
}

fn is_scoped_spawn(frame: &Frame) -> bool {
    let name = frame.function.as_deref().unwrap_or_default();
    name.trim_start_matches('<').starts_with("std::thread::") && name.contains("::spawn_scoped")
}

impl Event<'_, '_> {
    /// This thread is about to create `child`.
    pub fn note_scope_of(&mut self, child: ThreadId) {
        let detector = self.detector;
        let starts_in_rust = self.thread.starting.is_some_and(|start| {
            let modules = lock(&detector.modules);
            modules.at(start).is_some_and(|module| lock(&detector.rust_code).is_in(module))
        });
        if starts_in_rust
            && self.update_scope().iter().any(is_scoped_spawn)
            && self.thread.scope.place.is_some()
        {
            self.thread.scope.members.push(child);
        }
    }

    pub fn notice_end_of_scope(&mut self) {
        if !self.thread.scope.members.is_empty() {
            self.update_scope();
        }
    }

    /// Returns the present stack.
    fn update_scope(&mut self) -> Vec<Frame> {
        with_vector_state_saved(|| {
            let stack = with_spare_descriptors(|| self.present_stack());
            let opening = stack.iter().rposition(|frame| is(frame, "std::thread::scoped::scope"));
            let place = opening.map(|opening| {
                let callers = stack[opening + 1..].iter();
                let calls: Vec<_> =
                    callers.map(|frame| (&frame.function, frame.line, frame.column)).collect();
                FxBuildHasher.hash_one(calls)
            });
            if std::mem::replace(&mut self.thread.scope.place, place) != place {
                let members = std::mem::take(&mut self.thread.scope.members);
                self.outlived(&members);
            }
            stack
        })
    }
}
