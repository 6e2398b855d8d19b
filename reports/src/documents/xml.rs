//! Valgrind's XML as Helgrind writes it, in protocol 4, which is the one that every reader knows.
//!
//! Invariant: a thread is announced before the first error that names it, and only new findings are errors.
//! Gives up: times are zero, and a frame's `ip` is its offset in its module.

use std::collections::{HashMap, HashSet};
use std::fmt::Display;

use quick_xml::Writer;
use quick_xml::events::{BytesDecl, BytesEnd, BytesStart, BytesText, Event as Markup};

use super::Invocation;
use super::card::{Card, Step};
use crate::escape::{is_plain, printable};
use crate::output::Put;
use crate::parallel::Cores;
use crate::suppressions::{entry_for, helgrind_kind};
use crate::{Event, Finding, Frame, Kind, Report, What};

const ROOT: &str = "valgrindoutput";

pub(super) fn write(report: &Report, invocation: &Invocation, cores: Cores, put: Put) {
    let findings = Card::findings(report).into_iter().filter(|(finding, _)| !finding.baseline);
    let findings: Vec<_> = findings.enumerate().collect();
    let threads = number_threads(findings.iter().map(|(_, (finding, _))| *finding));
    let mut xml = Xml::new();
    xml.put(Markup::Decl(BytesDecl::new("1.0", Some("UTF-8"), None)));
    xml.within(ROOT, |xml| {
        xml.opening(report, invocation);
        xml.status("RUNNING");
        put(&xml.take());
        let errors = |share: &[(usize, (&Finding, u64))]| {
            let mut xml = Xml::inside_root();
            for &(unique, (finding, count)) in share {
                let numbers = xml.announce(unique, finding, &threads);
                xml.error(
                    unique,
                    finding,
                    &Card::of_finding(finding, count),
                    numbers,
                    invocation.suppressions,
                );
            }
            xml.take()
        };
        cores.in_shares(&findings, errors, |text| put(&text));
        for card in Card::others(report) {
            for step in &card.steps {
                xml.message(step.thread.id, &format!("{}: {}", card.headline, step.label), step.stack);
            }
        }
        report.summary.doubts().iter().for_each(|doubt| xml.message(1, doubt, &[]));
        xml.status("FINISHED");
        xml.within("errorcounts", |xml| {
            findings
                .iter()
                .for_each(|(unique, (_, count))| xml.pair(*count, "unique", &format!("{unique:#x}")));
        });
        xml.within("suppcounts", |xml| {
            report.summary.suppressed.iter().for_each(|entry| xml.pair(entry.count, "name", &entry.name));
        });
    });
    put(&(xml.take() + "\n"));
}

struct Announcement {
    hthreadid: u64,
    /// The error and the event that name the thread first.
    at: (usize, usize),
}

/// By pid and thread.
type Announcements = HashMap<(u32, u32), Announcement>;

/// A thread keeps its own number, unless another process's thread has it.
fn number_threads<'a>(findings: impl Iterator<Item = &'a Finding>) -> Announcements {
    let (mut threads, mut taken) = (Announcements::new(), HashSet::new());
    for (unique, finding) in findings.enumerate() {
        for (index, Event { thread, .. }) in finding.events.iter().enumerate() {
            let mut candidates = [thread.id.into()].into_iter().chain(1000 + threads.len() as u64..);
            threads.entry((finding.pid, thread.id)).or_insert_with(|| Announcement {
                hthreadid: candidates.find(|&number| taken.insert(number)).expect("numbers do not run out"),
                at: (unique, index),
            });
        }
    }
    threads
}

struct Xml {
    writer: Writer<Vec<u8>>,
}

impl Xml {
    fn new() -> Self {
        Self { writer: Writer::new_with_indent(Vec::new(), ' ', 2) }
    }

    /// For a part of the document, which is indented as the whole is.
    fn inside_root() -> Self {
        let mut xml = Self::new();
        xml.put(Markup::Start(BytesStart::new(ROOT)));
        xml.take();
        xml
    }

    /// What was written since the last call.
    fn take(&mut self) -> String {
        String::from_utf8(std::mem::take(self.writer.get_mut())).expect("only text was written")
    }

    fn put(&mut self, markup: Markup) {
        self.writer.write_event(markup).expect("a vector takes everything");
    }

    fn within(&mut self, name: &str, content: impl FnOnce(&mut Self)) {
        self.put(Markup::Start(BytesStart::new(name)));
        content(self);
        self.put(Markup::End(BytesEnd::new(name)));
    }

    fn leaf(&mut self, name: &str, text: impl Display) {
        let text = text.to_string();
        let text = if is_plain(&text) { text } else { printable(&text) };
        self.within(name, |xml| xml.put(Markup::Text(BytesText::new(&text))));
    }

    fn opening(&mut self, report: &Report, invocation: &Invocation) {
        let process = &report.header.process;
        self.leaf("protocolversion", 4);
        self.leaf("protocoltool", "helgrind");
        self.within("preamble", |xml| {
            crate::dialect::preamble(process).iter().for_each(|line| xml.leaf("line", line))
        });
        self.leaf("pid", report.header.pid);
        self.leaf("ppid", invocation.parent);
        self.leaf("tool", "helgrind");
        invocation.comment.iter().for_each(|comment| self.leaf("usercomment", comment));
        self.within("args", |xml| {
            for (name, words) in [("vargv", &invocation.arguments), ("argv", &process.command)] {
                xml.within(name, |xml| {
                    xml.leaf("exe", words.first().map_or("unsnarl", String::as_str));
                    words.iter().skip(1).for_each(|word| xml.leaf("arg", word));
                });
            }
        });
    }

    fn status(&mut self, state: &str) {
        self.within("status", |xml| {
            xml.leaf("state", state);
            xml.leaf("time", "00:00:00:00.000");
        });
    }

    fn pair(&mut self, count: u64, name: &str, value: &str) {
        self.within("pair", |xml| {
            xml.leaf("count", count);
            xml.leaf(name, value);
        });
    }

    fn message(&mut self, thread: u32, text: &str, stack: &[Frame]) {
        self.within("clientmsg", |xml| {
            xml.leaf("tid", thread);
            xml.leaf("text", text);
            xml.stack_if_known(stack);
        });
    }

    /// Announces the threads that this error is the first to name, and returns each event's `hthreadid`.
    fn announce(&mut self, unique: usize, finding: &Finding, threads: &Announcements) -> Vec<u64> {
        let number = |(index, Event { thread, .. }): (usize, &Event)| {
            let Announcement { hthreadid, at } = threads[&(finding.pid, thread.id)];
            if at == (unique, index) {
                self.within("announcethread", |xml| {
                    xml.leaf("hthreadid", hthreadid);
                    if thread.id == 1 {
                        xml.leaf("isrootthread", "")
                    } else {
                        xml.stack(&thread.creation_stack)
                    }
                });
            }
            hthreadid
        };
        finding.events.iter().enumerate().map(number).collect()
    }

    fn error(
        &mut self,
        unique: usize,
        finding: &Finding,
        card: &Card,
        numbers: Vec<u64>,
        with_suppression: bool,
    ) {
        let first = card.steps.first();
        self.within("error", |xml| {
            xml.leaf("unique", format_args!("{unique:#x}"));
            xml.leaf("tid", first.map_or(1, |step| step.thread.id));
            first.iter().flat_map(|step| &step.thread.name).for_each(|name| xml.leaf("threadname", name));
            xml.leaf("kind", helgrind_kind(finding));
            if first.is_none() {
                xml.leaf("what", &card.headline);
                xml.stack(&[]);
            }
            for (index, (step, number)) in card.steps.iter().zip(numbers).enumerate() {
                let text = match (finding.kind, index) {
                    (Kind::DataRace, 0 | 1) => race_text(index, &finding.events[index], number),
                    (_, 0) => card.headline.clone(),
                    _ => step.label.clone(),
                };
                xml.within(if index == 0 { "xwhat" } else { "xauxwhat" }, |xml| {
                    xml.leaf("text", text);
                    xml.leaf("hthreadid", number);
                });
                xml.stack(step.stack);
            }
            xml.explanations(card);
            with_suppression
                .then(|| entry_for(finding))
                .flatten()
                .iter()
                .for_each(|entry| xml.suppression(entry));
        });
    }

    fn explanations(&mut self, card: &Card) {
        for note in &card.notes {
            self.leaf("auxwhat", &note.text);
            self.stack_if_known(note.stack);
        }
        for step @ Step { thread, .. } in &card.steps {
            for held in step.holdings() {
                self.leaf("auxwhat", format_args!("thread {} is {}", thread.id, held.text));
                self.stack_if_known(held.stack);
            }
        }
        card.hints.iter().for_each(|hint| self.leaf("auxwhat", hint));
    }

    fn suppression(&mut self, entry: &str) {
        let mut lines = entry.lines().skip(1).map(str::trim);
        self.within("suppression", |xml| {
            ["sname", "skind"].into_iter().zip(&mut lines).for_each(|(name, text)| xml.leaf(name, text));
            for (name, text) in lines.filter_map(|line| line.split_once(':')) {
                xml.within("sframe", |xml| xml.leaf(name, text));
            }
            xml.within("rawtext", |xml| xml.put(Markup::Text(BytesText::new(entry))));
        });
    }

    fn stack_if_known(&mut self, stack: &[Frame]) {
        if !stack.is_empty() {
            self.stack(stack);
        }
    }

    /// Readers take it that a stack has a frame.
    fn stack(&mut self, stack: &[Frame]) {
        let lost = stack.is_empty().then(Frame::default);
        self.within("stack", |xml| stack.iter().chain(&lost).for_each(|frame| xml.frame(frame)));
    }

    fn frame(&mut self, frame: &Frame) {
        self.within("frame", |xml| {
            xml.leaf("ip", format_args!("{:#X}", frame.offset));
            frame.module.iter().for_each(|module| xml.leaf("obj", module));
            frame.function.iter().for_each(|function| xml.leaf("fn", function));
            if let Some((path, line)) = frame.position() {
                let (folder, file) = path.rsplit_once('/').unwrap_or((".", path));
                xml.leaf("dir", if folder.is_empty() { "/" } else { folder });
                xml.leaf("file", file);
                xml.leaf("line", line);
            }
        });
    }
}

/// Readers take the access's direction, size and address from these two sentences.
fn race_text(index: usize, event: &Event, thread: u64) -> String {
    let access = if matches!(event.what, What::Read | What::AtomicRead) { "read" } else { "write" };
    let (size, address) = (event.size.unwrap_or(0), event.address.unwrap_or(0));
    match index {
        0 => format!("Possible data race during {access} of size {size} at {address:#X} by thread #{thread}"),
        _ => format!("This conflicts with a previous {access} of size {size} by thread #{thread}"),
    }
}
