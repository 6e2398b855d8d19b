//! Our formats, read by programs that are not ours.

use std::collections::BTreeSet;

use crate::expect;
use crate::programs::{build, ends, unsnarl};
use crate::support::run::Scratch;

/// Saves findings of four kinds, a race among hostile names and a crash into `out`, and renders them.
fn rendered(more_runs: &[&[&str]], option: &str) -> Scratch {
    let scratch = Scratch::new();
    let programs = ["every_kind", "hostile_names"].map(|name| build(&format!("tests/programs/{name}.c")));
    for run in [&[&*programs[0], "crash"][..], &[&programs[1]]].iter().chain(more_runs) {
        unsnarl(&scratch, &[&["--json=out/"], *run].concat());
    }
    unsnarl(&scratch, &["report", "out", option]);
    scratch
}

pub fn sarif_is_valid() {
    let deadlock = build("tests/verdicts/locks/deadlock_two_mutexes.c");
    let scratch =
        rendered(&[&[&deadlock], &["./absent"], &["--timeout=0.5", "sleep", "60"]], "--sarif=all.sarif");
    assert!(scratch.read("work/all.sarif").contains(r#""uri":"tests/programs/every_kind.c""#));
    unsnarl(&scratch, &["--sarif=clean.sarif", "true"]);
    unsnarl(&scratch, &["--sarif=known.sarif", "--baseline=out", &deadlock]);
    let check =
        r#"check-jsonschema --regex-variant python --default-filetype json --schemafile "$SARIF_SCHEMA""#;
    expect(true, &scratch, &format!("{check} all.sarif clean.sarif known.sarif"));
}

pub fn xml_is_shaped_like_helgrinds() {
    let scratch = Scratch::new();
    let shape = |tool: &str| -> BTreeSet<String> {
        let run = format!(
            "{tool} --tool=helgrind --xml=yes --xml-file=out.xml '{}' racy 0 >/dev/null 2>&1",
            ends()
        );
        let pairs = expect(true, &scratch, &format!(r#"{run}; python3 "$TESTS/xml_shape.py" out.xml"#));
        pairs.lines().map(str::to_owned).collect()
    };
    let (ours, theirs) = (shape("unsnarl"), shape("valgrind"));
    // What these two hold depends on the C library's debug information, and on Valgrind's default suppressions.
    let varies =
        |pair: &&String| ["frame ", "suppcounts ", "pair "].iter().any(|parent| pair.starts_with(parent));
    // Since protocol 6, one more element follows the counts.
    let extra =
        ours.difference(&theirs).filter(|pair| !varies(pair) && *pair != "valgrindoutput suppcounts (end)");
    assert_eq!(extra.collect::<Vec<_>>(), Vec::<&String>::new(), "{theirs:#?}");
    let parents = |shape: &BTreeSet<String>| -> BTreeSet<String> {
        let names = shape.iter().filter_map(|pair| pair.split(' ').next());
        names
            .filter(|name| !name.starts_with("suppressed") && !name.starts_with("error"))
            .map(str::to_owned)
            .collect()
    };
    let lacking: Vec<_> =
        parents(&theirs).difference(&parents(&ours)).filter(|name| *name != "name").cloned().collect();
    assert_eq!(lacking, Vec::<String>::new());
}

pub fn xml_is_read_by_valgrind_ci() {
    let scratch = rendered(&[], "--xml=all.xml");
    assert_eq!(expect(true, &scratch, "valgrind-ci all.xml --number-of-errors").trim(), "5 errors.");
    let summary = expect(true, &scratch, "valgrind-ci all.xml --summary --source-dir /");
    for wanted in ["every_kind.c", "line 32: Race", "line 45: UnlockUnlocked", "<img src=y> \"a&b\""] {
        assert!(summary.contains(wanted), "no {wanted} in:\n{summary}");
    }
}

pub fn page_works_in_a_browser() {
    let scratch = rendered(&[], "--html=page.html");
    let script = r#"cat "$TESTS/drive_page.html" >>page.html
        # Chromium has no sandbox for root, and its socket needs a short path.
        [ "$(id -u)" = 0 ] && unsafely=--no-sandbox
        TMPDIR=/tmp chromium --headless $unsafely --disable-gpu --no-first-run --disable-background-networking \
            --disable-component-update --disable-sync --user-data-dir=profile --dump-dom "file://$PWD/page.html""#;
    let page = expect(true, &scratch, script);
    let seen = page.split_once("<title>").and_then(|(_, rest)| rest.split_once("</title>")).unwrap().0;
    let wanted = [
        "all: crash,data-race,data-race,lock-order,misuse,use-after-free",
        "no races: crash,lock-order,misuse,use-after-free",
        "auditor: data-race,lock-order,use-after-free",
        "markup: data-race",
        "search: misuse",
        "ring: left,right",
        "images: 0, requests: 0",
    ];
    assert_eq!(seen.split("; ").collect::<Vec<_>>(), wanted);
}
