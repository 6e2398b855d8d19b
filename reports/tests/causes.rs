//! Which findings are one cause, and which pass the filters.

mod support;

use std::fs;

use support::*;
use unsnarl_reports::*;

fn id(finding: Finding) -> CauseId {
    Reporter::start(Options::default(), None).unwrap().report(finding).unwrap()
}

/// The identifier of a line that races with itself, in a file of a fresh build folder.
fn id_in(source: &str, line: u32) -> CauseId {
    let run = Run::new();
    fs::write(run.path("bank.c"), source).unwrap();
    let stack = vec![frame("add", run.path("bank.c").to_str().unwrap(), line)];
    id(race_between(stack.clone(), stack))
}

#[test]
fn the_recipe_is_part_of_the_format() {
    insta::assert_snapshot!(format!("{} {}", id(race(12)), id_in("x++;\n", 1)));
}

#[test]
fn order_threads_addresses_and_callers_do_not_matter() {
    let mut other = race(12);
    other.events.reverse();
    other.events[0].thread.id = 7;
    other.events[0].address = Some(1);
    other.events[0].stack.insert(0, libc("memcpy"));
    other.events[0].stack.push(frame("main", "/src/main.c", 3));
    other.events[1].stack[0] = frame("add.constprop.0", "/elsewhere/bank.c", 12);
    assert_eq!(id(other), id(race(12)));
    assert_ne!(id(race(13)), id(race(12)));
    assert_ne!(id(Finding { kind: Kind::UseAfterFree, ..race(12) }), id(race(12)));
}

#[test]
fn edits_elsewhere_do_not_matter() {
    let before = "void add() {\n  x++;\n  y++;\n  x++;\n}\n";
    let after = "void new() {\r\n  x++;\r\n}\r\nvoid add() {\r\n\tf();\r\n\tx++;\r\n\ty ++;\r\n\tx++;\r\n}";
    let ids = [2, 3, 4].map(|line| id_in(before, line));
    assert_eq!(ids, [6, 7, 8].map(|line| id_in(after, line)));
    assert!(ids[0] != ids[1] && ids[0] != ids[2] && ids[1] != ids[2]);
}

#[test]
fn races_that_meet_in_a_standard_library_stay_apart() {
    for file in ["/usr/include/c++/12/bits/stl_vector.h", "/rustc/0123/library/core/src/ptr/mod.rs"] {
        let from = |line| vec![frame("push", file, 100), frame("add", "/src/bank.c", line)];
        assert_ne!(id(race_between(from(1), from(1))), id(race_between(from(2), from(2))));
    }
}

#[test]
fn cycles_through_a_lock_wrapper_stay_apart() {
    let lock =
        |line| access(What::Lock, 2, vec![frame("take", "/src/lock.c", 5), frame("f", "/src/bank.c", line)]);
    let cycle = |a: u32, b: u32| id(Finding::lock_order([(lock(a), lock(a + 1)), (lock(b), lock(b + 1))]));
    assert_eq!(cycle(10, 20), cycle(20, 10));
    assert_ne!(cycle(10, 20), cycle(10, 30));
}

#[test]
fn source_is_quoted_only_from_regular_files() {
    let run = Run::new();
    fs::write(run.path("bank.c"), b"first\nx = '\xff';\n").unwrap();
    let at = |name: &str, line| vec![frame("add", run.path(name).to_str().unwrap(), line)];
    let reporter = run.start();
    reporter.report(race_between(at("bank.c", 2), at("bank.c", 99)));
    reporter.report(race_between(at("spool", 1), vec![frame("add", "/dev/zero", 1)]));
    let quotes: Vec<_> =
        run.findings().into_iter().flat_map(|f| f.events).map(|e| e.stack[0].source.clone()).collect();
    assert_eq!(quotes, [Some("x = '\\xff';".to_owned()), None, None, None]);
}

#[test]
fn filters() {
    let mut finding = race(12);
    finding.events[0].thread.name = Some("worker-7".into());
    finding.events[1].thread.start_function = Some("pool::run(void*)".into());
    finding.events[1].stack =
        vec![libc("memcpy"), Frame { module: Some("/lib/libz.so.1".into()), ..Frame::default() }];
    let keeps = |option: &str, patterns: &[&str]| {
        let mut filter = Filter::default();
        *match option {
            "thread" => &mut filter.threads,
            "exclude-thread" => &mut filter.exclude_threads,
            "module" => &mut filter.modules,
            _ => &mut filter.exclude_modules,
        } = patterns.iter().map(|pattern| pattern.to_string()).collect();
        filter.keeps(&finding)
    };
    assert!(keeps("thread", &["2"]) && keeps("thread", &["work*"]) && keeps("thread", &["9", "pool::run"]));
    assert!(!keeps("thread", &["7"]) && !keeps("thread", &["worker"]));
    assert!(keeps("exclude-thread", &["2"]) && !keeps("exclude-thread", &["worker-?", "3"]));
    assert!(
        keeps("module", &["libz.so*"]) && keeps("module", &["/build/*"]) && !keeps("module", &["libc.*"])
    );
    assert!(keeps("exclude-module", &["libz*"]) && !keeps("exclude-module", &["libz*", "bank"]));
}

#[test]
fn a_hidden_finding_neither_counts_nor_shadows() {
    let run = Run::new();
    let filter = Filter { threads: vec!["5".into()], ..Filter::default() };
    let reporter = run.start_with(Options { filter, ..run.options() });
    assert_eq!((reporter.report(race(1)), reporter.report(race(2))), (None, None));
    let mut wanted = race(1);
    wanted.events[0].thread.id = 5;
    assert!(reporter.report(wanted).is_some());
    assert_eq!(reporter.finish(5).findings, 1);
    assert_eq!((run.findings().len(), run.summary().hidden, run.summary().causes[0].count), (1, 1, 1));
}
