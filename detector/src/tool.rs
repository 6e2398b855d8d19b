//! The detector as the engine sees it. Each method only routes an event to the module that knows it.

use std::ffi::{OsStr, OsString};
use std::ops::Range;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;

use iced_x86::code_asm::{CodeAssembler, CodeLabel};
use iced_x86::{IcedError, Instruction};
use reports::{Limit, text_from_bytes};
use serde::{Deserialize, Serialize};
use vm::{
    Access, AccessKind, Call, CodeAddr, Ending, Guest, GuestAddr, Hook, Leftover, Mapping, NewThread,
    Operand, Routines, Run, Shortfall, SystemCall, TOOL_WORDS, Tool, Watch, with_spare_descriptors,
};
use wildmatch::WildMatch;

use crate::access::race_kind;
use crate::checks::Checks;
use crate::classify::Class;
use crate::functions::Function;
use crate::sync::Key;
use crate::sync::WordChange;
use crate::threads::{DESCRIPTOR_SIZE, Thread};
use crate::{Detector, lock};

/// What the user chose, beyond the reports. It is carried over `exec`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Settings {
    /// The process that the user started.
    pub outermost: u32,
    /// The status for a run with findings, or 0 to keep the program's own.
    pub error_exitcode: u8,
    /// Globs on the path or the name of programs that children run natively.
    pub skip_children: Vec<String>,
}

impl Settings {
    /// Splits what [`Tool::handover`] made into the settings and the reporter's part.
    pub fn from_handover(handover: &OsStr) -> Option<(Self, String)> {
        serde_json::from_str(handover.to_str()?).ok()
    }

    fn skips(&self, program: &Path) -> bool {
        let names =
            [program.as_os_str(), program.file_name().unwrap_or_default()].map(OsStr::to_string_lossy);
        self.skip_children.iter().any(|glob| names.iter().any(|name| WildMatch::new(glob).matches(name)))
    }
}

impl Tool for Detector {
    type Thread = Thread;

    fn spawn(&self, parent: Option<(&mut Thread, &mut Guest)>, child: &NewThread) -> Thread {
        match parent {
            Some((parent, guest)) => self.handle(parent, guest, |event| event.spawn(child)),
            None => self.first_thread(child),
        }
    }

    fn exit(&self, thread: &mut Thread, guest: &mut Guest) {
        self.handle(thread, guest, |event| event.exit());
    }

    fn last_look(&self, ending: Ending, threads: &mut [(&mut Thread, Guest)]) {
        self.report_hang(ending, threads);
    }

    fn finish(&self, thread: &mut Thread, ending: Ending, guest: &mut Guest) -> i32 {
        with_spare_descriptors(|| self.handle(thread, guest, |event| event.finish(ending))).into()
    }

    fn forking(&self, _: &mut Thread) {
        with_spare_descriptors(|| self.reporter.before_fork());
    }

    fn forked(&self, thread: &mut Thread) {
        self.reporter.after_fork();
        self.take_losses();
        lock(&self.threads).keep_only(thread.id);
        lock(&self.waits).clear();
        thread.is_forked = true;
        if self.threaded.swap(false, Relaxed) {
            self.races.reset();
            self.races.resume(&mut thread.race);
        }
    }

    fn handover(&self, thread: &mut Thread, program: &Path) -> Option<OsString> {
        if self.settings.skips(program) {
            return None;
        }
        if !thread.lends_memory {
            self.report_losses();
        }
        let state = (&self.settings, with_spare_descriptors(|| self.reporter.handover()));
        serde_json::to_string(&state).ok().map(OsString::from)
    }

    fn lend_memory(&self, thread: &mut Thread, lent: bool) {
        thread.lends_memory = lent;
    }

    fn resume(&self, thread: &mut Thread) {
        self.races.resume(&mut thread.race);
    }

    fn paused(&self, _: &mut Thread) {
        self.races.tidy();
    }

    fn blocking(&self, thread: &mut Thread, word: GuestAddr, guest: &mut Guest) {
        self.handle(thread, guest, |event| event.blocking(word));
    }

    fn stalled(&self, thread: &mut Thread, expects_signal: bool, guest: &mut Guest) {
        // A child may be parked until its parent ends it.
        self.handle(thread, guest, |event| {
            event.stalled(expects_signal || std::process::id() != self.settings.outermost)
        });
    }

    fn signalled(&self, thread: &mut Thread, number: i32, guest: &mut Guest) {
        self.handle(thread, guest, |event| event.receive(Key::Signal(number as u64)));
    }

    fn shortfall(&self, shortfall: Shortfall) {
        self.reporter.limit(match shortfall {
            Shortfall::UnknownSyscall(number) => Limit::UnknownSystemCall { number },
            Shortfall::RanNatively(path) => {
                Limit::RanNatively { path: text_from_bytes(path.as_encoded_bytes()) }
            }
            Shortfall::Refused(what) => Limit::Other { text: format!("the program was refused {what}") },
            Shortfall::StacksCutShort => Limit::Other {
                text: "there were too many different stacks, so some earlier ones have one frame".into(),
            },
        });
    }

    fn mapped(&self, thread: &mut Thread, mapping: &Mapping, guest: &mut Guest) {
        if guest.is_quiet() {
            lock(&self.arenas).insert(mapping.range.start.0..mapping.range.end.0);
        } else if thread.starting.is_some() {
            // A new stack. Other threads link to the descriptor at its top before its own thread exists.
            let end = mapping.range.end.0;
            lock(&self.arenas).insert(end.saturating_sub(DESCRIPTOR_SIZE).max(mapping.range.start.0)..end);
        }
        if let Some((path, offset)) = mapping.code_file {
            lock(&self.modules).add(path, offset, mapping.range.clone(), &self.reporter);
        }
    }

    fn unmapped(&self, thread: &mut Thread, range: Range<GuestAddr>, guest: &mut Guest) {
        lock(&self.modules).remove(&range);
        lock(&self.arenas).remove(range.start.0..range.end.0);
        lock(&self.threads).forget_pointers(&(range.start.0..range.end.0));
        self.handle(thread, guest, |event| event.discard(range.start.0..range.end.0));
    }

    #[inline]
    fn words(thread: &Thread) -> [u64; TOOL_WORDS] {
        thread.race.words(thread.in_annotated_barrier)
    }

    #[inline]
    fn take_words(thread: &mut Thread, words: &[u64; TOOL_WORDS]) {
        thread.race.catch_up(words);
    }

    fn emit_routines(&mut self, routines: &mut Routines) -> Result<(), IcedError> {
        self.checks = Some(Checks::emit(&self.races, self.objects.layout(), routines)?);
        Ok(())
    }

    fn watches_memory(&self) -> bool {
        self.is_threaded()
    }

    fn watch(&self, operand: &Operand) -> Watch {
        let mut modules = lock(&self.modules);
        let watch = match modules.watch(operand) {
            Watch::Call { tag } => {
                let change = lock(&self.rust_code).word_change(&modules, operand);
                Watch::Call { tag: tag | change.map_or(0, WordChange::tag) }
            }
            watch => watch,
        };
        self.checks.as_ref().map_or(watch, |checks| checks.refine(watch, operand, self.parallel))
    }

    fn emit_check(
        &self,
        asm: &mut CodeAssembler,
        kind: AccessKind,
        size: u16,
        tag: u32,
        miss: CodeLabel,
    ) -> Result<Option<CodeAddr>, IcedError> {
        let Some(checks) = &self.checks else { return asm.jmp(miss).map(|()| None) };
        checks.inline(asm, race_kind(kind), size, Class::from_tag(tag), miss).map(Some)
    }

    fn range_routine(&self, kind: AccessKind) -> Option<CodeAddr> {
        Some(self.checks.as_ref()?.range(race_kind(kind)))
    }

    fn has_second_check(&self, kind: AccessKind, size: u16) -> bool {
        self.checks.as_ref().is_some_and(|checks| checks.emitter.has_second_test(race_kind(kind), size))
    }

    fn emit_second_check(
        &self,
        asm: &mut CodeAssembler,
        _: AccessKind,
        size: u16,
        hit: CodeLabel,
    ) -> Result<(), IcedError> {
        self.checks.as_ref().map_or(Ok(()), |checks| checks.emitter.second_test(asm, size, hit))
    }

    #[inline(always)]
    fn access(&self, thread: &mut Thread, access: Access, guest: &mut Guest) {
        let Access { kind, address, size, tag } = access;
        let access = race::Access { kind: race_kind(kind), address: address.0, size };
        self.handle(
            thread,
            guest,
            #[inline(always)]
            |event| match WordChange::from_tag(tag) {
                _ if event.thread.is_aside => {}
                Some(change) => event.change_word(access, change, Class::from_tag(tag)),
                None => event.instruction(access, Class::from_tag(tag)),
            },
        );
    }

    fn follows_exchange(&self, instruction: &Instruction) -> bool {
        self.parallel && {
            let modules = lock(&self.modules);
            lock(&self.rust_code).may_bid(&modules, instruction)
        }
    }

    fn exchanged(&self, thread: &mut Thread, guest: &mut Guest) {
        self.handle(thread, guest, |event| event.settle_bid());
    }

    #[inline]
    fn sweep(&self, thread: &mut Thread, run: Run, guest: &mut Guest) -> Vec<Leftover> {
        self.handle(thread, guest, |event| event.sweep(run))
    }

    fn follows_abi(&self, pc: GuestAddr) -> bool {
        lock(&self.modules).has_unwind_information(pc)
    }

    fn describe(&self, pc: GuestAddr) -> Option<String> {
        let modules = lock(&self.modules);
        let module = modules.at(pc)?;
        module.symbols.as_ref()?.frames(module.offset(pc)).pop()?.function
    }

    fn hook(&self, pc: GuestAddr) -> Option<Hook> {
        let function = lock(&self.modules).function_at(pc)?;
        let routine = self.checks.as_ref().and_then(|checks| checks.routine_for(function.meaning()));
        Some(Hook { routine, ..function.hook(self.is_threaded())? })
    }

    fn label(&self, tag: u32, is_hook: bool) -> String {
        if is_hook {
            Function(tag).name().unwrap_or_default().into()
        } else {
            format!("{:?}", Class::from_tag(tag))
        }
    }

    fn figures(&self) -> Vec<(&'static str, u64)> {
        self.races.figures().into()
    }

    #[inline(always)]
    fn enter(&self, thread: &mut Thread, call: &mut Call, guest: &mut Guest) {
        self.handle(
            thread,
            guest,
            #[inline(always)]
            |event| event.enter(call),
        );
    }

    #[inline(always)]
    fn leave(&self, thread: &mut Thread, call: &Call, result: Option<u64>, guest: &mut Guest) {
        self.handle(
            thread,
            guest,
            #[inline(always)]
            |event| event.leave(call, result),
        );
    }

    fn before_syscall(&self, thread: &mut Thread, call: &SystemCall, guest: &mut Guest) {
        self.handle(thread, guest, |event| event.before_syscall(call));
    }

    fn after_syscall(&self, thread: &mut Thread, call: &SystemCall, result: i64, guest: &mut Guest) {
        self.handle(thread, guest, |event| event.after_syscall(call, result));
    }

    fn client_request(&self, thread: &mut Thread, request: [u64; 6], guest: &mut Guest) -> Option<u64> {
        self.handle(thread, guest, |event| event.client_request(request))
    }
}
