//! The text and the JSON of each kind of finding.

mod support;

use insta::assert_snapshot;
use support::*;
use unsnarl_reports::*;

const PLAIN: TextFormat = TextFormat { colour: false, show_runtime_frames: false };

fn quoted(function: &str, line: u32, column: u32, source: &str) -> Frame {
    Frame { column: Some(column), source: Some(source.into()), ..frame(function, "/src/bank.c", line) }
}

fn worker(id: u32, start: &str) -> Thread {
    let main = frame("main", "/src/bank.c", 40 + id);
    let start_up = Frame { function: Some("_start".into()), module: main.module.clone(), ..Frame::default() };
    let creation_stack = vec![libc("pthread_create"), main, libc("__libc_start_main"), start_up];
    Thread { id, name: None, start_function: Some(start.into()), creator: Some(1), creation_stack }
}

fn mutex(name: &str, address: u64) -> Lock {
    Lock::new(LockKind::Mutex, address, Some(name.into()))
}

fn full_race() -> Finding {
    let add = Frame { inlined: true, ..quoted("add", 12, 11, "    total += amount;") };
    let stack = vec![add, frame("deposit", "/src/bank.c", 18), libc("start_thread"), libc("clone3")];
    let teller = Thread { name: Some("teller".into()), ..worker(2, "deposit") };
    let locked = vec![libc("pthread_mutex_lock"), frame("deposit", "/src/bank.c", 17)];
    let held = HeldLock { lock: mutex("ledger", 0x4080), stack: locked };
    let write = Event::new(What::Write, teller, stack).at(0x4040, 4).holding(vec![held]);
    let stack = vec![quoted("audit", 25, 9, "\treturn total;"), libc("start_thread")];
    let read = Event::new(What::Read, worker(3, "audit"), stack).at(0x4040, 4).holding(vec![]);
    let memory = Memory::Global { name: "total".into(), offset: 0, module: Some("/build/bank".into()) };
    Finding::data_race(write, read, memory)
}

fn use_after_free() -> Finding {
    let stack =
        vec![libc("__memcpy_avx"), libc("memcpy"), quoted("show(Account*)", 30, 0, "  memcpy(out, a, 8);")];
    let read = Event::new(What::Read, worker(2, "show(Account*)"), stack).at(0x5008, 8);
    let free =
        Event::new(What::Free, Thread::new(1), vec![libc("free"), quoted("main", 50, 3, "  free(a);")]);
    let stack = vec![libc("malloc"), frame("main", "/src/bank.c", 39)];
    let block = Memory::Heap { address: 0x5000, size: 24, offset: 8, thread: Some(Thread::new(1)), stack };
    Finding::use_after_free(read, free.at(0x5000, 24), block)
}

fn lock_event(what: What, thread: u32, name: &str, line: u32) -> Event {
    let stack = vec![libc("pthread_mutex_lock"), quoted("transfer", line, 5, &format!("    lock(&{name});"))];
    Event::new(what, worker(thread, "transfer"), stack).on(mutex(name, 0x4080))
}

fn lock_order() -> Finding {
    let lock = |thread, name, line| lock_event(What::Lock, thread, name, line);
    Finding::lock_order([(lock(2, "a", 7), lock(2, "b", 8)), (lock(3, "b", 14), lock(3, "a", 15))])
}

#[test]
fn text_of_each_kind() {
    assert_snapshot!("data_race", PLAIN.finding(&full_race(), false));
    assert_snapshot!("use_after_free", PLAIN.finding(&use_after_free(), false));
    assert_snapshot!("lock_order", PLAIN.finding(&lock_order(), false));
    let waits = vec![lock_event(What::Wait, 2, "b", 8), lock_event(What::Wait, 3, "a", 15)];
    assert_snapshot!("deadlock", PLAIN.finding(&Finding::deadlock(waits), false));
    let events = vec![lock_event(What::Unlock, 2, "a", 9), lock_event(What::Lock, 3, "a", 15)];
    let misuse = Finding::misuse(Misuse::UnlockForeign, events).with_note("the call returned EPERM");
    assert_snapshot!("misuse", PLAIN.finding(&misuse, false));
    let crash =
        Crash::new("SIGSEGV", Some(8), worker(2, "deposit"), vec![quoted("add", 12, 6, "    a->n = 1;")]);
    assert_snapshot!("crash", PLAIN.crash(&crash, false));
}

#[test]
fn text_without_debug_information() {
    let bare = Frame { module: Some("/build/bank".into()), offset: 0x11a9, ..Frame::default() };
    let process = Process { command: vec!["./bank".into(), "-v".into()], folder: "/build".into() };
    let finding = Finding { pid: 4021, process, ..race_between(vec![bare, libc("start_thread")], vec![]) };
    assert_snapshot!(PLAIN.finding(&finding, true));
}

#[test]
fn text_of_one_line_racing_with_itself() {
    let stack = vec![quoted("add", 12, 10, "    total++;")];
    assert_snapshot!(PLAIN.finding(&race_between(stack.clone(), stack), false));
}

#[test]
fn folded_frames_can_be_shown() {
    let text = TextFormat { show_runtime_frames: true, ..PLAIN }.finding(&full_race(), false);
    assert!(text.contains("#3 clone3 in /lib/libc.so.6+0x891f4"), "{text}");
}

#[test]
fn summary_in_both_formats() {
    let run = Run::new();
    let filter = Filter { exclude_threads: vec!["9".into()], ..Filter::default() };
    let reporter = run.start_with(Options { filter, ..run.options() });
    let cause = reporter.report(full_race()).unwrap();
    reporter.repeat(cause, 11);
    reporter.report(race(1));
    reporter.report(lock_order());
    reporter.report(Finding::deadlock(vec![lock_event(What::Wait, 9, "a", 1)]));
    for _ in 0..2 {
        reporter.limit(Limit::HistoryReset { count: 2 });
        reporter.limit(Limit::RanNatively { path: "/usr/bin/sudo".into() });
        reporter.limit(Limit::UnknownSystemCall { number: 470 });
    }
    reporter.limit(Limit::GuessedHandOffs { count: 1 });
    reporter.finish(3);
    assert_snapshot!("summary", PLAIN.summary(&run.summary()));
    assert_snapshot!("summary_json", Line::Summary(run.summary()).to_json());
}

#[test]
fn json_reads_back() {
    assert_snapshot!(Line::Finding(full_race()).to_json());
    for finding in [full_race(), use_after_free(), lock_order(), Finding::misuse(Misuse::Relock, vec![])] {
        let line = Line::Finding(finding);
        assert_eq!(Line::from_json(&line.to_json()).unwrap(), line);
    }
}

#[test]
fn json_from_other_versions_is_readable() {
    let later = r#"{"type": "finding", "kind": "livelock", "misuse": "new", "extra": [1], "memory": {"kind": "gpu", "x": 1},
        "events": [{"what": "spin", "thread": {"id": 2}, "locks_held": [{"kind": "new", "mode": "new"}]}]}"#;
    let Line::Finding(finding) = Line::from_json(later).unwrap() else { panic!() };
    assert_eq!((finding.kind, finding.misuse), (Kind::Unknown, Some(Misuse::Unknown)));
    PLAIN.finding(&finding, true);
    assert_eq!(Line::from_json(r#"{"type": "progress", "done": 3}"#).unwrap(), Line::Unknown);
    Line::from_json(r#"{"type": "summary", "kinds": {"livelock": 1}, "limits": [{"what": "new", "n": 1}]}"#)
        .unwrap();
}

#[test]
fn the_programs_text_stays_text() {
    let hostile = text_from_bytes(b"<b>\"x\x1b[2J\x07\r\n\x7f\xc2\x9b\xc2\x85\xe2\x80\xa8\xe2\x80\xae\xff");
    assert!(hostile.ends_with("\\xff"));
    let text = || Some(hostile.clone());
    let stack = vec![Frame { source: text(), module: text(), ..Frame::new(&hostile, &hostile, 1) }];
    let thread = Thread { name: text(), start_function: text(), ..Thread::new(2) };
    let event = Event::new(What::Write, thread, stack).on(mutex(&hostile, 1));
    let memory = Memory::Global { name: hostile.clone(), offset: 0, module: text() };
    let process = Process { command: vec![hostile.clone()], folder: hostile.clone() };
    let finding = Finding { process, ..Finding::data_race(event.clone(), event, memory).with_note(&hostile) };
    let causes = vec![Cause { headline: finding.headline(), ..Cause::default() }];
    let summary =
        Summary { causes, limits: vec![Limit::Other { text: hostile.clone() }], ..Summary::default() };
    let json = Line::Finding(finding.clone()).to_json();
    for output in [&PLAIN.finding(&finding, true), &PLAIN.summary(&summary), &json] {
        assert!(output.chars().all(|c| c == '\n' || c.is_ascii() && !c.is_control()), "{output:?}");
    }
    assert_eq!(Line::from_json(&json).unwrap(), Line::Finding(finding));
}

#[test]
fn no_column_or_line_upsets_the_excerpt() {
    let long = format!("\t{} = 1;", "名前é\t".repeat(90));
    for source in ["", "  ", "é", "\tx\u{301} = \"名\u{200b}前\";", &long] {
        for column in (0..source.len() as u32 + 3).chain([u32::MAX]) {
            let (here, there) = (quoted("f", u32::MAX, column, source), quoted("f", u32::MAX, 2, source));
            PLAIN.finding(&race_between(vec![here], vec![there]), false);
        }
    }
}

#[test]
fn colour_is_an_option() {
    assert!(TextFormat { colour: true, ..PLAIN }.finding(&full_race(), false).contains("\x1b["));
}
