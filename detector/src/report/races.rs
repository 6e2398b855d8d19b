//! Data races and uses after a `free`, and which conflicts are neither.

use race::{Access, Conflict, Earlier, Kind};
use reports::{Finding, Frame, Memory, What};
use vm::{GuestAddr, StackFrame, StackId, ThreadId};

use super::{Step, Verdict};
use crate::classify::Class;
use crate::event::Event;
use crate::{lock, runtimes};

/// The access that found a conflict.
#[derive(Clone, Copy)]
pub(crate) struct Later {
    access: Access,
    what: What,
    class: Class,
}

fn what_of(kind: Kind, atomic: bool) -> What {
    match (kind, atomic) {
        (Kind::Read, false) => What::Read,
        (Kind::Write, false) => What::Write,
        (Kind::Read, true) => What::AtomicRead,
        (Kind::Write, true) => What::AtomicWrite,
    }
}

impl Later {
    pub fn new(access: Access, class: Class) -> Self {
        Self { access, what: what_of(access.kind, class.is_atomic()), class }
    }

    pub fn free(access: Access) -> Self {
        Self { access, what: What::Free, class: Class::Plain }
    }
}

impl Event<'_, '_> {
    #[inline(never)]
    pub fn report_conflict(&mut self, later: Later, conflict: Conflict) {
        if self.detector.annotations.is_ignored(conflict.address) {
            return;
        }
        let moment = self.detector.races.moment(conflict.epoch);
        let what = match conflict.earlier {
            Earlier::Plain(kind) => what_of(kind, false),
            Earlier::Atomic(kind) => what_of(kind, true),
            Earlier::Free => What::Free,
        };
        let step = Step {
            what,
            thread: ThreadId(moment.map_or(0, |moment| moment.thread)),
            stack: StackId(conflict.context.0),
        };
        let mut new_blocks = Vec::new();
        self.report_once(Some(step), |event| {
            let instruction = event.earlier_instruction(&conflict);
            if later.class == Class::Generated && instruction.is_some_and(|(class, _)| class == Class::Generated) {
                return Err(Verdict::Generated);
            }
            // Lock-free code also makes reads that it checks afterwards, in shapes that are not hand-offs.
            let lock_free = later.class == Class::LockFree && instruction.is_some_and(|(class, _)| class == Class::LockFree);
            if lock_free || event.is_library_business(conflict.address, step) || event.is_excused(conflict.address, step) {
                return Err(Verdict::Harmless);
            }
            let own = Step { what: later.what, thread: event.thread.id, stack: event.guest.stack() };
            let blocks = event.blocks_among([own, step]);
            let known = lock(&event.detector.seen).blocks.cause_of(&blocks, conflict.address);
            if let Some(cause) = known {
                event.detector.reporter.repeat(cause, 1);
                return Err(Verdict::Reported(cause));
            }
            new_blocks = blocks;
            let present = event.present(later.what).at(later.access.address, later.access.size);
            let mut earlier = event.step_named(step);
            let recorded = u64::from(conflict.bytes.count_ones());
            let size = instruction.map(|(_, size)| size).filter(|&size| size != 0);
            if let Some(size) = size {
                earlier = earlier.at(if size <= 8 { conflict.address / size * size } else { conflict.address }, size);
            }
            let history = lock(&event.detector.threads).record(step.thread).and_then(|record| record.history.clone());
            if let Some(held) = history.zip(moment).and_then(|(history, moment)| history.at(moment.time)) {
                earlier = earlier.holding(event.holds_named(&held));
            }
            let memory = event.memory_named(conflict.address);
            let mut finding = match what {
                What::Free => Finding::use_after_free(present, earlier, memory),
                _ if size.is_some_and(|size| size < 4 && size < recorded) => Finding::data_race(present, earlier, memory)
                    .with_note("the earlier thread touched several bytes of this word in a row, and the stack shown may be that of a neighbour"),
                _ => Finding::data_race(present, earlier, memory),
            };
            event.name_by_variables(&mut finding, Some(conflict.address));
            Ok(finding)
        });
        if !new_blocks.is_empty() {
            let mut seen = lock(&self.detector.seen);
            if let Some(&Verdict::Reported(cause)) = seen.verdicts.get(&[self.guest.stack(), step.stack]) {
                seen.blocks.add(&new_blocks, cause, conflict.address);
            }
        }
    }

    /// Whether a conflict is one that [`runtimes`] knows to be no fault of the program's.
    fn is_excused(&mut self, address: u64, earlier: Step) -> bool {
        let stacks = [self.present_stack(), self.stack_named(earlier.stack)];
        stacks.iter().all(|stack| runtimes::is_by_threading_runtime(stack))
            || runtimes::is_within_managed_runtime(&stacks)
            || earlier.what != What::Free && stacks.iter().any(|stack| runtimes::is_deliberate(stack))
            || self.is_in_sequence_lock()
            || self.is_unwinder_state(address)
            || self.is_in_variable(address, runtimes::is_standard_stream)
                && !stacks.iter().any(|stack| runtimes::is_stream_setting(stack))
    }

    /// The C library guards its own memory with locks that we do not follow.
    fn is_library_business(&mut self, address: u64, earlier: Step) -> bool {
        let present = self.guest.stack();
        if earlier.what == What::Free {
            // As a thread ends, the allocator walks its lists of freed blocks with no call from the program.
            let modules = lock(&self.detector.modules);
            return self.guest.frames_of(present).all(|frame| modules.is_runtime(frame.pc));
        }
        if self.is_library_thread(self.thread.id, present)
            || self.is_library_thread(earlier.thread, earlier.stack)
        {
            return true;
        }
        let by_library = [present, earlier.stack].map(|stack| self.is_library_work(stack));
        by_library.contains(&true) && self.is_library_memory(address)
            || by_library == [true; 2] && self.is_new_descriptor(address, [present, earlier.stack])
    }

    /// A thread's descriptor is on the library's lists before the thread exists, and so before we know of it.
    fn is_new_descriptor(&self, address: u64, stacks: [StackId; 2]) -> bool {
        let creates = |frame: &Frame| frame.runtime && frame.function.as_deref() == Some("pthread_create");
        stacks.iter().any(|&stack| self.stack_named(stack).iter().any(creates))
            && matches!(self.memory_named(address), Memory::Unknown)
    }

    /// The library's own threads, as for POSIX AIO, work on the program's memory under the library's locks.
    fn is_library_thread(&self, thread: ThreadId, stack: StackId) -> bool {
        let start = lock(&self.detector.threads).record(thread).and_then(|record| record.start);
        let modules = lock(&self.detector.modules);
        start.is_some_and(|start| modules.is_runtime(start))
            && self.guest.frames_of(stack).all(|frame| modules.is_runtime(frame.pc))
    }

    /// Whether the library did this for its own ends, rather than the program through a hooked function.
    fn is_library_work(&self, stack: StackId) -> bool {
        let mut frames = self.guest.frames_of(stack).skip_while(|frame: &StackFrame| frame.is_hook);
        frames.next().is_some_and(|frame| lock(&self.detector.modules).is_runtime(frame.pc))
    }

    fn is_library_memory(&self, address: u64) -> bool {
        let detector = self.detector;
        let is_data = lock(&detector.modules).is_library_data(GuestAddr(address));
        is_data
            || self.is_descriptor(address)
            || detector.annotations.is_lent_to_library(address)
            || match detector.block_at(address) {
                Some((_, block)) => self.is_library_work(block.stack) && !self.is_handed_over(block.stack),
                None => lock(&detector.arenas).contains(address),
            }
    }

    /// One at the top of a stack that the library mapped ends with that, whatever is mapped next.
    fn is_descriptor(&self, address: u64) -> bool {
        let start = lock(&self.detector.threads).descriptor_near(address);
        let arenas = lock(&self.detector.arenas);
        start.is_some_and(|start| arenas.contains(address) || !arenas.contains(start))
    }

    /// Whether the library allocated a block only to give it to the program.
    fn is_handed_over(&self, allocation: StackId) -> bool {
        const GIVERS: &str = "strdup strndup wcsdup asprintf getline getdelim realpath \
            canonicalize_file_name getcwd get_current_dir_name";
        let stack = self.stack_named(allocation);
        let entry = stack.iter().take_while(|frame| frame.runtime).last();
        let name = entry.and_then(|frame| frame.function.as_deref()).unwrap_or_default();
        // The first `getline` on a stream also makes the stream's own buffer.
        let makes_buffer =
            |frame: &Frame| frame.function.as_deref().is_some_and(|name| name.ends_with("IO_doallocbuf"));
        GIVERS.split(' ').any(|giver| name.trim_end_matches("_chk").ends_with(giver))
            && !stack.iter().any(makes_buffer)
    }
}
