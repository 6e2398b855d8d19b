//! The drawing of a cycle of locks: a ring, on which an arrow leads from each lock that is held to the one
//! that its thread takes or wants next.

use std::f64::consts::{PI, TAU};

use maud::{Markup, html};

use crate::escape::printable;
use crate::frame::{base_name, site};
use crate::text::wording::{lock_name, thread_name};
use crate::{Event, Finding, Kind, What};

const RADIUS_X: f64 = 190.0;
const LABEL_ROOM: f64 = 250.0;
const LONGEST_NAME: usize = 26;
/// Of the monospaced font, at the size that the style sheet gives.
const CHARACTER_WIDTH: f64 = 7.9;

/// The acquisition of a lock, and its thread's next acquisition or wait.
type Edge<'a> = (&'a Event, &'a Event);

pub(super) fn drawing(finding: &Finding) -> Option<Markup> {
    let edges = ring(finding).filter(|edges| !edges.is_empty())?;
    let radius_y = if edges.len() < 3 { 42.0 } else { 30.0 * edges.len() as f64 };
    let point = |turns: f64| {
        let angle = PI + TAU * turns / edges.len() as f64;
        ((RADIUS_X * angle.cos()).round() + 0.0, (radius_y * angle.sin()).round() + 0.0)
    };
    let arc_to = |(x, y)| format!("A{RADIUS_X} {radius_y} 0 0 1 {x} {y}");
    let (half_width, half_height) = (RADIUS_X + LABEL_ROOM, radius_y + 48.0);
    let view = format!("{} {} {} {}", -half_width, -half_height, 2.0 * half_width, 2.0 * half_height);
    Some(html! {
        svg.cycle viewBox=(view) role="img" aria-label="The cycle of locks" {
            @for (index, (_, next)) in edges.iter().enumerate() {
                @let [start, middle, end] = [0.0, 0.5, 1.0].map(|part| point(index as f64 + part));
                path.edge d={ "M" (start.0) " " (start.1) (arc_to(middle)) (arc_to(end)) } marker-mid="url(#arrow)" {}
                (label(next, middle))
            }
            @for (index, (held, _)) in edges.iter().enumerate() { (node(held, point(index as f64))) }
        }
    })
}

/// The arrowhead, which every drawing of the page shares.
pub(super) fn definitions() -> Markup {
    html! {
        svg width="0" height="0" aria-hidden="true" {
            marker #arrow viewBox="-6 -6 12 12" markerWidth="8" markerHeight="8" orient="auto" {
                path d="M-5 -5L6 0L-5 5z" {}
            }
        }
    }
}

fn ring(finding: &Finding) -> Option<Vec<Edge<'_>>> {
    match finding.kind {
        Kind::LockOrder => {
            Some(finding.events.as_chunks().0.iter().map(|[held, next]| (held, next)).collect())
        }
        Kind::Deadlock => waits_in_a_ring(&finding.events),
        _ => None,
    }
}

/// Follows each wait to the holder of its lock, until a wait comes round again.
fn waits_in_a_ring(events: &[Event]) -> Option<Vec<Edge<'_>>> {
    let address = |event: &Event| event.lock.as_ref().map(|lock| lock.address);
    let of = |what| events.iter().filter(move |event| event.what == what && event.lock.is_some());
    let after = |wait: &Event| {
        let mut holders = of(What::Lock).filter(|held| address(held) == address(wait));
        holders.find_map(|held| Some((held, of(What::Wait).find(|wait| wait.thread.id == held.thread.id)?)))
    };
    let mut path = vec![of(What::Wait).find_map(after)?];
    loop {
        let edge = after(path.last()?.1)?;
        match path.iter().position(|known| std::ptr::eq(known.1, edge.1)) {
            Some(start) => {
                path[start] = edge;
                return Some(path.split_off(start));
            }
            None => path.push(edge),
        }
    }
}

fn node(held: &Event, (x, y): (f64, f64)) -> Markup {
    let name = printable(lock_name(held).trim_matches('`'));
    let shown = shortened(&name);
    let width = (shown.chars().count() as f64 * CHARACTER_WIDTH + 28.0).round();
    html! {
        g.lock {
            title { (name) }
            rect x=(x - width / 2.0) y=(y - 15.0) width=(width) height="30" rx="15" {}
            text x=(x) y=(y + 4.5) text-anchor="middle" { (shown) }
        }
    }
}

/// Outside the ring, beside the middle of an arrow.
fn label(next: &Event, (x, y): (f64, f64)) -> Markup {
    let (anchor, x) = match x {
        ..-20.0 => ("end", x - 16.0),
        20.0.. => ("start", x + 16.0),
        _ => ("middle", x),
    };
    let y = y + if y < 0.0 {
        -28.0
    } else if y > 0.0 {
        24.0
    } else {
        -4.0
    };
    let position = site(&next.stack).and_then(|frame| frame.position());
    html! {
        text x=(x) y=(y) text-anchor=(anchor) { (shortened(&printable(&thread_name(&next.thread)))) }
        @if let Some((file, line)) = position {
            text.place x=(x) y=(y + 15.0) text-anchor=(anchor) { (shortened(&printable(base_name(file)))) ":" (line) }
        }
    }
}

fn shortened(name: &str) -> String {
    match name.char_indices().nth(LONGEST_NAME) {
        Some((end, _)) => format!("{}…", &name[..end]),
        None => name.to_owned(),
    }
}
