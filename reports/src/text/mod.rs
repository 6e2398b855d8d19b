//! Reports as text, in the manner of a compiler's diagnostics.
//!
//! Invariant: the text depends on the data alone, and all of it passes through [`printable`], so the only
//! escapes and line breaks in it are this module's own.

pub(crate) mod concise;
mod excerpt;
mod hints;
mod snapshot;
pub(crate) mod stack;
mod summary;
pub(crate) mod wording;

use std::collections::BTreeMap;
use std::fmt::Write;

use anstyle::{AnsiColor, Style};
use serde::{Deserialize, Serialize};

use crate::escape::{is_plain, printable};
use crate::frame::{base_name, site};
use crate::{Crash, Event, Finding, Frame, Memory, Process, Thread};

const PLAIN: Style = Style::new();
const STRONG: Style = Style::new().bold();
const MINOR: Style = Style::new().dimmed();
const ERROR: Style = AnsiColor::BrightRed.on_default().bold();
const NOTE: Style = AnsiColor::BrightGreen.on_default().bold();
const HELP: Style = AnsiColor::BrightCyan.on_default().bold();

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct TextFormat {
    pub colour: bool,
    pub show_runtime_frames: bool,
}

impl TextFormat {
    /// `name_process` is for findings that may not be from the program that the user started.
    pub fn finding(self, finding: &Finding, name_process: bool) -> String {
        let label = |index| wording::event_label(finding, index);
        let events = || finding.events.iter().enumerate();
        let labels: Vec<_> = events()
            .filter_map(|(index, event)| Some((site(&event.stack)?, wording::excerpt_label(finding, index))))
            .collect();
        let mut page =
            self.page(excerpt::head(finding.kind.name(), &finding.headline(), &labels, self.colour));
        events().for_each(|(index, event)| page.event(&label(index), event));
        page.gap();
        page.memory(finding);
        wording::lock_viewpoints(finding).iter().for_each(|note| page.tagged(NOTE, "note", note));
        let threads: BTreeMap<_, _> =
            finding.events.iter().rev().map(|event| (event.thread.id, &event.thread)).collect();
        threads.values().for_each(|thread| page.origin(thread));
        finding.notes.iter().for_each(|note| page.tagged(NOTE, "note", note));
        if name_process {
            page.process(finding.pid, &finding.process);
        }
        if let Some(seed) = finding.seed {
            page.tagged(HELP, "help", &format!("`--sched random --seed {seed}` shows this again"));
        }
        if let Some(hint) = wording::hint(finding) {
            page.tagged(HELP, "help", &hint);
        }
        page.debug_information_hint(labels.iter().map(|(frame, _)| *frame));
        page.line(0, MINOR, &format!("id: {}", finding.id));
        page.text + "\n"
    }

    pub fn crash(self, crash: &Crash, name_process: bool) -> String {
        let (headline, label) = (crash.headline(), crash.label());
        let labels: Vec<_> = site(&crash.stack).map(|frame| (frame, label.clone())).into_iter().collect();
        let mut page = self.page(excerpt::head("crash", &headline, &labels, self.colour));
        page.gap();
        page.line(0, STRONG, &label);
        page.stack(4, &crash.stack);
        page.gap();
        page.origin(&crash.thread);
        if name_process {
            page.process(crash.pid, &crash.process);
        }
        page.debug_information_hint(site(&crash.stack).into_iter());
        page.text + "\n"
    }

    pub fn message(self, message: &str, stack: &[Frame]) -> String {
        let mut page = self.page(String::new());
        message.lines().for_each(|line| page.line(0, PLAIN, line));
        if !stack.is_empty() {
            page.stack(4, stack);
        }
        page.text
    }

    fn page(self, text: String) -> Page {
        Page { format: self, text }
    }
}

struct Page {
    format: TextFormat,
    text: String,
}

impl Page {
    fn styled(&mut self, style: Style, text: &str) {
        if !self.format.colour && is_plain(text) {
            return self.text.push_str(text);
        }
        let style = if self.format.colour { style } else { PLAIN };
        let _ = write!(self.text, "{style}{}{style:#}", printable(text));
    }

    fn line(&mut self, indent: usize, style: Style, text: &str) {
        self.text.extend(std::iter::repeat_n(' ', indent));
        self.styled(style, text);
        self.gap();
    }

    fn tagged(&mut self, style: Style, tag: &str, text: &str) {
        self.styled(style, tag);
        self.line(0, PLAIN, &format!(": {text}"));
    }

    fn gap(&mut self) {
        self.text.push('\n');
    }

    fn stack(&mut self, indent: usize, stack: &[Frame]) {
        for line in stack::lines(stack, self.format.show_runtime_frames) {
            self.line(indent, if line.minor { MINOR } else { PLAIN }, &line.text);
        }
    }

    fn event(&mut self, label: &str, event: &Event) {
        let at = event.address.map(|address| format!(" at {address:#x}")).unwrap_or_default();
        let unlocked =
            if event.locks_held.as_ref().is_some_and(Vec::is_empty) { ", holding no lock" } else { "" };
        self.gap();
        self.line(0, STRONG, &format!("{label}{at}{unlocked}"));
        if event.stack.is_empty() {
            self.line(4, MINOR, "(the stack is not known)");
        }
        self.stack(4, &event.stack);
        for held in event.locks_held.iter().flatten() {
            let since = if held.stack.is_empty() { "" } else { ", locked at" };
            self.line(2, PLAIN, &format!("holding {}{since}", wording::lock_with_mode(&held.lock)));
            self.stack(4, &held.stack);
        }
    }

    fn memory(&mut self, finding: &Finding) {
        if let Some(description) = wording::memory_description(finding) {
            self.tagged(NOTE, "note", &format!("the memory is {description}"));
        }
        if let Memory::Heap { stack, .. } = &finding.memory {
            self.stack(4, stack);
        }
    }

    fn origin(&mut self, thread: &Thread) {
        let Some(origin) = wording::origin(thread) else { return };
        self.tagged(NOTE, "note", &origin);
        self.stack(4, &thread.creation_stack);
    }

    fn process(&mut self, pid: u32, process: &Process) {
        let command = process.short_command();
        self.tagged(NOTE, "note", &format!("in process {pid}, `{command}`, started in {}", process.folder));
    }

    fn debug_information_hint<'a>(&mut self, sites: impl Iterator<Item = &'a Frame>) {
        let bare = sites.filter(|frame| frame.file.is_none() && !frame.runtime);
        let mut modules: Vec<_> = bare.filter_map(|frame| frame.module.as_deref()).map(base_name).collect();
        modules.sort_unstable();
        modules.dedup();
        if !modules.is_empty() {
            let modules = modules.join(" and ");
            self.tagged(
                HELP,
                "help",
                &format!("for source lines, build {modules} with `-g` and do not strip, install the debug package, or set DEBUGINFOD_URLS"),
            );
        }
    }
}
