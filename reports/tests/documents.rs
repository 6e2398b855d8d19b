//! SARIF, Valgrind's XML and the web page.

mod support;

use insta::assert_snapshot;
use support::*;
use unsnarl_reports::*;

const PAGE: Format = Format::Html { show_runtime_frames: false };

fn sarif() -> Format {
    Format::Sarif { source_root: "/src".into() }
}

fn xml() -> Format {
    Format::Xml(Invocation {
        arguments: vec!["unsnarl".into()],
        parent: 1,
        comment: None,
        suppressions: true,
    })
}

/// A race, a lock cycle, a crash and a time-out, in which every name of the program's is `name`.
fn report(name: &str) -> Report {
    let text = || Some(name.to_owned());
    let file = format!("/src/build/../{name}.c");
    let stack = |line| vec![Frame { source: text(), column: Some(1), ..frame(name, &file, line) }];
    let thread = |id| Thread { name: text(), creator: Some(1), creation_stack: stack(40), ..Thread::new(id) };
    let event = |what, id, line| Event::new(what, thread(id), stack(line));
    let mutex = |address| Lock::new(LockKind::Mutex, address, Some(format!("{name}{address}")));
    let lock = |id, address| event(What::Lock, id, 10 * id + address as u32).on(mutex(address));
    let write =
        event(What::Write, 2, 12).at(0x4040, 4).holding(vec![HeldLock { lock: mutex(1), stack: stack(11) }]);
    let memory = Memory::Global { name: name.into(), offset: 0, module: None };
    let findings = [
        Finding::data_race(write, event(What::Read, 3, 25).at(0x4040, 4).holding(vec![]), memory),
        Finding::lock_order([(lock(2, 1), lock(2, 2)), (lock(3, 2), lock(3, 1))]),
    ];
    let process = Process { command: vec![name.into()], folder: name.into() };
    let waiting =
        ThreadState { event: event(What::Wait, 3, 31).on(mutex(1)), blocked_by: vec![2], system_call: None };
    let suppressed = Suppressed {
        name: name.into(),
        origin: "rules:1".into(),
        ids: [CauseId::default()].into(),
        count: 7,
    };
    Report {
        header: Header { pid: 4021, process: process.clone(), ..Header::default() },
        findings: findings.map(|finding| Finding { pid: 4021, process: process.clone(), ..finding }).into(),
        occurrences: Vec::new(),
        crashes: vec![Crash::new("SIGSEGV", Some(8), thread(2), stack(13))],
        snapshots: vec![Snapshot::at_timeout(vec![waiting])],
        summary: Summary {
            findings: 2,
            kinds: [(Kind::DataRace, 1), (Kind::LockOrder, 1)].into(),
            suppressed: vec![suppressed],
            not_started: vec![name.into()],
            ..Summary::default()
        },
    }
}

/// Without what changes when no format does.
fn rendered(format: &Format, report: &Report) -> String {
    let mut text = format.render(report).replace(env!("CARGO_PKG_VERSION"), "VERSION");
    for asset in [include_str!("../src/documents/page.css"), include_str!("../src/documents/page.js")] {
        text = text.replace(asset, "");
    }
    text
}

#[test]
fn each_format() {
    let report = report("bank");
    assert_snapshot!("sarif", rendered(&sarif(), &report));
    assert_snapshot!("xml", rendered(&xml(), &report));
    assert_snapshot!(
        "html",
        rendered(&PAGE, &report).replace("<section", "\n<section").replace("<svg", "\n<svg")
    );
    assert_snapshot!("threads", report.list_threads());
}

#[test]
fn the_programs_text_stays_text() {
    let hostile =
        text_from_bytes(b"<evil a='1'>\"&]]>[x](y){0}\x1b[2J\r\n\0\xc2\x9b\xe2\x80\xae\xef\xbf\xbf\xff");
    let report = report(&hostile);
    let [sarif, xml, page] = [sarif(), xml(), PAGE].map(|format| rendered(&format, &report));
    let text = report.to_text(TextFormat::default(), true);
    for output in [&sarif, &xml, &page, &text, &report.to_json(), &report.list_threads()] {
        assert!(output.contains("\\xff"));
        assert!(
            output.chars().all(|c| c == '\n' || c == ' ' || c.is_ascii_graphic() || "·…".contains(c)),
            "{output:?}"
        );
    }
    for markup in [xml, page] {
        assert!(
            markup.contains("&lt;evil") && !markup.contains("<evil") && !markup.contains("]]>"),
            "{markup}"
        );
    }
    let sarif: serde_json::Value = serde_json::from_str(&sarif).unwrap();
    let result = &sarif["runs"][0]["results"][0];
    assert!(result["message"]["text"].as_str().unwrap().contains(r"\[x\](y){{0}}"), "{result}");
    let uri = result["locations"][0]["physicalLocation"]["artifactLocation"]["uri"].as_str().unwrap();
    assert!(
        uri.starts_with("%3Cevil%20a")
            && uri.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"%.".contains(&byte))
    );
}

#[test]
fn findings_with_nothing_known_still_render() {
    let kinds = [Kind::DataRace, Kind::LockOrder, Kind::Deadlock, Kind::Misuse, Kind::Unknown];
    let findings = kinds
        .iter()
        .flat_map(|&kind| (0..4).map(move |events| Finding::new(kind, vec![Event::default(); events])));
    let report = Report { findings: findings.collect(), ..Report::default() };
    assert_eq!(sarif().render(&report).matches("\"ruleId\"").count(), 20);
    assert_eq!(xml().render(&report).matches("<error>").count(), 20);
    assert_eq!(PAGE.render(&report).matches("class=\"card\"").count(), 20);
}
