//! One page that needs nothing else: no network, and no script but for its filters.
//!
//! Invariant: nothing but this module's own style sheet and script is written unescaped.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::card::{Card, Note, Step};
use super::cycle;
use crate::escape::printable;
use crate::frame::site;
use crate::source::Sources;
use crate::text::{concise, stack, wording};
use crate::{CauseId, Frame, Report, Thread};

/// A browser takes seconds to lay out more. The rest are listed by their headlines.
const MOST_IN_FULL: usize = 1000;
const MOST_OPEN: usize = 20;
const LINES_AROUND: u32 = 2;
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'";

pub(super) fn render(report: &Report, show_runtime_frames: bool) -> String {
    let mut page = Page { show_runtime_frames, ..Page::default() };
    for finding in &report.occurrences {
        page.other_threads
            .entry(finding.id)
            .or_default()
            .extend(finding.events.iter().map(|event| &event.thread));
    }
    let cards =
        html! { @for (index, card) in Card::all(report).enumerate() { (page.card(index, &card)) "\n" } };
    let total: usize = page.tags.values().sum();
    let (summary, command) = (&report.summary, printable(&report.header.process.short_command()));
    let (verdict, doubts) = (summary.verdict(), summary.doubts());
    let is_one_run = summary.runs.is_none_or(|runs| runs == 1);
    let markup = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy" content=(POLICY);
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { "unsnarl: " (verdict) }
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body {
                header {
                    p.brand { "unsnarl" }
                    h1 .clean[summary.findings == 0 && doubts.is_empty()] { (verdict) }
                    p.scope { @if is_one_run && !command.is_empty() { code { (command) } " · " } (summary.coverage()) }
                    @for doubt in &doubts { p.doubt { (phrase(doubt)) } }
                    @for remark in summary.remarks() { p.remark { (phrase(&remark)) } }
                    @if total > MOST_IN_FULL {
                        p.remark {
                            "The first " (MOST_IN_FULL) " are in full. For the rest, narrow "
                            code { "unsnarl report" } " with a filter."
                        }
                    }
                }
                @if total > 0 { (page.filters()) }
                "\n"
                main { (cards) }
                (cycle::definitions())
                script { (PreEscaped(include_str!("page.js"))) }
            }
        }
    };
    markup.into_string() + "\n"
}

#[derive(Default)]
struct Page<'a> {
    show_runtime_frames: bool,
    sources: Sources,
    other_threads: HashMap<CauseId, Vec<&'a Thread>>,
    /// What the filters offer: how many cards have each tag, and a key for each thread.
    tags: BTreeMap<&'static str, usize>,
    threads: BTreeMap<(u32, String), usize>,
}

impl Page<'_> {
    fn filters(&self) -> Markup {
        html! {
            form #filters hidden {
                @for (tag, count) in &self.tags {
                    label.chip data-kind=(tag) { input type="checkbox" value=(tag) checked; (tag) " " b { (count) } }
                }
                select #thread aria-label="Thread" {
                    option value="" { "every thread" }
                    @for ((_, name), key) in &self.threads { option value=(key) { (printable(name)) } }
                }
                input #search type="search" placeholder="function, file or variable" aria-label="Search";
                output #shown {}
            }
        }
    }

    /// The keys of the threads of all the card's occurrences.
    fn thread_keys(&mut self, card: &Card) -> String {
        let others = card.finding.and_then(|finding| self.other_threads.get(&finding.id));
        let mut keys = BTreeSet::new();
        for thread in card.threads().chain(others.into_iter().flatten().copied()) {
            let start = thread.start_function.as_deref().map(concise::name);
            let name =
                wording::thread_name(thread) + &start.map(|start| format!(" ({start})")).unwrap_or_default();
            let next = self.threads.len();
            keys.insert(*self.threads.entry((thread.id, name)).or_insert(next));
        }
        keys.iter().map(usize::to_string).collect::<Vec<_>>().join(" ")
    }

    fn card(&mut self, index: usize, card: &Card) -> Markup {
        *self.tags.entry(card.tag).or_default() += 1;
        let (id, threads) = (card.finding.map(|finding| finding.id), self.thread_keys(card));
        let open = index < MOST_OPEN && !card.is_in_baseline();
        html! {
            details.card id=[id] data-kind=(card.tag) data-threads=(threads) open[open] {
                summary {
                    span.tag { (card.tag) }
                    h2 { (phrase(&card.headline)) }
                    @if card.is_in_baseline() { span.count { "in the baseline" } }
                    @if card.count > 1 { span.count { (card.count) "×" } }
                }
                @if index < MOST_IN_FULL { (self.body(card)) }
            }
        }
    }

    fn body(&mut self, card: &Card) -> Markup {
        html! {
            @if let Some(drawing) = card.finding.and_then(cycle::drawing) { (drawing) }
            .steps { @for step in &card.steps { (self.step(step)) } }
            .notes {
                @for hint in &card.hints { p.hint { (phrase(hint)) } }
                @for note in &card.notes { (self.note(note)) }
                @for note in card.origins() { (self.note(&note)) }
            }
            footer {
                @if let Some(finding) = card.finding { a href={ "#" (finding.id) } { (finding.id) } " · " }
                "process " (card.pid) " · " code { (printable(&card.process.short_command())) }
                " in " code { (printable(&card.process.folder)) }
            }
        }
    }

    fn step(&mut self, step: &Step) -> Markup {
        html! {
            section {
                h3 { (phrase(&step.label)) }
                @if let Some(frame) = site(step.stack) { (self.excerpt(frame)) }
                @if step.stack.is_empty() { p.minor { "the stack is not known" } } @else { (self.stack(step.stack)) }
                @if step.locks_held.is_some_and(<[_]>::is_empty) { p.minor { "holding no lock" } }
                @for held in step.holdings() { (self.note(&held)) }
            }
        }
    }

    fn note(&self, note: &Note) -> Markup {
        html! {
            @if note.stack.is_empty() {
                p { (phrase(&note.text)) }
            } @else {
                details { summary { (phrase(&(note.text.clone() + &at(note.stack)))) } (self.stack(note.stack)) }
            }
        }
    }

    fn stack(&self, frames: &[Frame]) -> Markup {
        html! {
            ul.stack {
                @for line in stack::lines(frames, self.show_runtime_frames) {
                    li .minor[line.minor] { (printable(&line.text)) }
                }
            }
        }
    }

    /// The saved line, with its neighbours if the file still has it in the same place.
    fn excerpt(&mut self, frame: &Frame) -> Markup {
        let (Some((_, here)), Some(saved)) = (frame.position(), &frame.source) else { return html! {} };
        let mut lines = self.sources.around(frame, LINES_AROUND);
        if !lines.iter().any(|(number, text)| *number == here && text == saved) {
            lines = vec![(here, saved.clone())];
        }
        html! {
            .source {
                @for (number, text) in lines {
                    div .here[number == here] { span { (number) } (printable(&text.replace('\t', "    "))) }
                }
            }
        }
    }
}

fn at(stack: &[Frame]) -> String {
    format!(",{}", wording::place(stack))
}

/// A sentence, in which names stand between backticks.
fn phrase(text: &str) -> Markup {
    html! {
        @for (index, part) in printable(text).split('`').enumerate() {
            @if index % 2 == 1 { code { (part) } } @else { (part) }
        }
    }
}
