//! The end of a process: its crash or hang, what could not be checked, and its exit status.

use std::sync::atomic::Ordering::Relaxed;

use reports::{Crash, Limit, Snapshot};
use vm::{Ending, Guest};

use crate::event::Event;
use crate::threads::Thread;
use crate::{Detector, lock};

fn signal_name(number: i32) -> String {
    let name = match number {
        libc::SIGSEGV => "SIGSEGV",
        libc::SIGBUS => "SIGBUS",
        libc::SIGILL => "SIGILL",
        libc::SIGFPE => "SIGFPE",
        libc::SIGTRAP => "SIGTRAP",
        libc::SIGABRT => "SIGABRT",
        libc::SIGTERM => "SIGTERM",
        libc::SIGQUIT => "SIGQUIT",
        libc::SIGALRM => "SIGALRM",
        _ => return format!("signal {number}"),
    };
    name.to_owned()
}

impl Detector {
    /// These endings are what becomes of a hang that cannot be proved.
    pub(crate) fn report_hang(&self, ending: Ending, threads: &mut [(&mut Thread, Guest)]) {
        let snapshot = match ending {
            Ending::TimedOut => Snapshot::at_timeout(self.thread_states(threads)),
            Ending::Signal { number: number @ (libc::SIGTERM | libc::SIGQUIT | libc::SIGALRM), .. }
                if self.is_threaded() =>
            {
                Snapshot::at_signal(signal_name(number), self.thread_states(threads))
            }
            _ => return,
        };
        self.reporter.snapshot(snapshot);
    }

    /// What has been given up since this was last asked.
    pub(crate) fn take_losses(&self) -> Vec<Limit> {
        let races = self.races.take_losses();
        let generated = std::mem::take(&mut lock(&self.seen).in_generated_code);
        let counted = [
            (races.evictions, "ended threads were never waited for, and later races with them may be missed"),
            (races.blind_threads, "threads were not checked, because too many were alive"),
            (races.unshadowed as u64, "accesses were not checked, for lack of address space"),
            (self.order.losses().total(), "steps of the lock order were given up, so a cycle may be missed"),
            (
                generated,
                "races lie wholly in generated code, which has its own memory model, and are not findings",
            ),
        ];
        let counted = counted.into_iter().filter(|&(count, _)| count > 0);
        let guessed = self.guessed_hand_offs.swap(0, Relaxed);
        let mut limits =
            vec![Limit::HistoryReset { count: races.resets }, Limit::GuessedHandOffs { count: guessed }];
        limits.extend(counted.map(|(count, what)| Limit::Other { text: format!("{count} {what}") }));
        limits
    }

    pub(crate) fn report_losses(&self) {
        self.take_losses().into_iter().for_each(|limit| self.reporter.limit(limit));
    }
}

impl Event<'_, '_> {
    /// Whether the dynamic loader has yet to hand over to the program.
    fn is_still_loading(&mut self) -> bool {
        let outermost =
            self.guest.backtrace().last().filter(|_| self.thread.id.0 == 1 && !self.thread.is_forked);
        let modules = lock(&self.detector.modules);
        let module = outermost.and_then(|frame| modules.at(frame.pc));
        module
            .is_some_and(|module| module.path.rsplit('/').next().is_some_and(|name| name.starts_with("ld-")))
    }

    pub fn finish(&mut self, ending: Ending) -> u8 {
        let detector = self.detector;
        if let Ending::Signal { number, address, crashed: true } = ending {
            let (thread, stack) = (self.thread_named(self.thread.id), self.present_stack());
            detector.reporter.crash(Crash::new(
                signal_name(number),
                address.map(|address| address.0),
                thread,
                stack,
            ));
        }
        if matches!(ending, Ending::Exit(1..)) && self.is_still_loading() {
            detector.reporter.not_loaded();
        }
        if ending == Ending::Stopped && detector.reporter.errors() == 0 {
            const HIDDEN: &str =
                "the program was ended in a deadlock that a filter, a suppression or the baseline hides";
            detector.reporter.limit(Limit::Other { text: HIDDEN.into() });
            detector.reporter.explain_status(HIDDEN);
        }
        detector.report_losses();
        let threads = lock(&detector.threads).created;
        let outcome = detector.reporter.finish(threads);
        let error_exitcode = detector.settings.error_exitcode;
        match ending {
            Ending::Exit(status) => outcome.exit_status(status as u8, error_exitcode),
            // The program has no status of its own, and a deadlock must not pass for success.
            _ => error_exitcode.max(1),
        }
    }
}
