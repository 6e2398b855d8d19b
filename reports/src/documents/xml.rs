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
use crate::escape::printable;
use crate::suppressions::{entry_for, helgrind_kind};
use crate::{Event, Finding, Frame, Kind, Report, Thread, What};

pub(super) fn render(report: &Report, invocation: &Invocation) -> String {
    let writer = Writer::new_with_indent(Vec::new(), ' ', 2);
    let mut xml = Xml { writer, announced: HashMap::new(), taken: HashSet::new() };
    xml.put(Markup::Decl(BytesDecl::new("1.0", Some("UTF-8"), None)));
    xml.within("valgrindoutput", |xml| {
        xml.opening(report, invocation);
        xml.status("RUNNING");
        let mut counts = Vec::new();
        for card in Card::all(report).filter(|card| !card.is_in_baseline()) {
            if let Some(finding) = card.finding {
                xml.error(counts.len(), finding, &card, invocation.suppressions);
                counts.push(card.count);
            } else {
                for step in &card.steps {
                    xml.message(step.thread.id, &format!("{}: {}", card.headline, step.label), step.stack);
                }
            }
        }
        report.summary.doubts().iter().for_each(|doubt| xml.message(1, doubt, &[]));
        xml.status("FINISHED");
        xml.within("errorcounts", |xml| {
            (0u64..)
                .zip(counts)
                .for_each(|(unique, count)| xml.pair(count, "unique", &format!("{unique:#x}")));
        });
        xml.within("suppcounts", |xml| {
            report.summary.suppressed.iter().for_each(|entry| xml.pair(entry.count, "name", &entry.name));
        });
    });
    String::from_utf8(xml.writer.into_inner()).expect("only text was written") + "\n"
}

struct Xml {
    writer: Writer<Vec<u8>>,
    /// The `hthreadid` of each process's threads, and all those given out.
    announced: HashMap<(u32, u32), u64>,
    taken: HashSet<u64>,
}

impl Xml {
    fn put(&mut self, markup: Markup) {
        self.writer.write_event(markup).expect("a vector takes everything");
    }

    fn within(&mut self, name: &str, content: impl FnOnce(&mut Self)) {
        self.put(Markup::Start(BytesStart::new(name)));
        content(self);
        self.put(Markup::End(BytesEnd::new(name)));
    }

    fn leaf(&mut self, name: &str, text: impl Display) {
        self.within(name, |xml| xml.put(Markup::Text(BytesText::new(&printable(&text.to_string())))));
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

    /// A thread keeps its own number, unless another process's thread has it.
    fn announce(&mut self, pid: u32, thread: &Thread) -> u64 {
        if let Some(&number) = self.announced.get(&(pid, thread.id)) {
            return number;
        }
        let mut candidates = [thread.id.into()].into_iter().chain(1000 + self.announced.len() as u64..);
        let number = candidates.find(|&number| self.taken.insert(number)).expect("numbers do not run out");
        self.announced.insert((pid, thread.id), number);
        self.within("announcethread", |xml| {
            xml.leaf("hthreadid", number);
            if thread.id == 1 { xml.leaf("isrootthread", "") } else { xml.stack(&thread.creation_stack) }
        });
        number
    }

    fn error(&mut self, unique: usize, finding: &Finding, card: &Card, with_suppression: bool) {
        let numbers: Vec<_> = card.steps.iter().map(|step| self.announce(card.pid, step.thread)).collect();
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
