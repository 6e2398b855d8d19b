//! `unsnarl report`: merging, filters, and files that are old or damaged.

use super::*;
use programs::ends;
use support::findings::records;
use support::{FOUND, in_repository};

#[test]
fn runs_of_one_cause_are_one_report_with_the_sum_of_their_counts() {
    let scratch = Scratch::new();
    for file in ["a.json", "b.json"] {
        expect(FOUND, &scratch, &["--json", file, &ends(), "racy", "0"]);
    }
    let count = |file| summary(&scratch, file)["causes"][0]["count"].as_u64().unwrap();
    // A file that is named twice is still one run.
    let output = expect(FOUND, &scratch, &["report", "a.json", "b.json", "./a.json", "--json", "all.json"]);
    assert_eq!(output.stdout.matches("error[data-race]").count(), 1, "{output:#?}");
    assert_has(&output.stdout, "1 data race in 2 runs; 2 of 2 processes had a second thread");
    assert_eq!(count("all.json"), count("a.json") + count("b.json"));

    write(&scratch, "joined", read(&scratch, "a.json") + &read(&scratch, "b.json"));
    for again in ["all.json", "joined"] {
        assert_eq!(expect(FOUND, &scratch, &["report", again]).stdout, output.stdout);
    }
}

#[test]
fn filters_keep_the_same_findings_live_and_afterwards() {
    let cases: [(String, &[(&str, usize)]); 3] = [
        (
            every_kind(),
            &[
                ("--kind=lock-order,MISUSE", 2),
                ("--exclude-kind=misuse", 3),
                ("--function=lock_b*", 1),
                ("--file=programs/every_kind.c", 4),
                ("--file=kind.c", 0),
                ("--thread=teller", 3),
            ],
        ),
        // The finding that is written first has neither these threads nor this caller.
        (one_cause(), &[("--thread=5", 1), ("--thread=w6", 1), ("--function=late", 1), ("--thread=8", 0)]),
        (
            build("tests/programs/many_witnesses.c"),
            &[
                ("--thread=2 --function=second", 1),
                ("--thread=290", 1),
                ("--thread=290 --function=second", 0),
            ],
        ),
    ];
    for (program, filters) in cases {
        let scratch = Scratch::new();
        expect(FOUND, &scratch, &["--json", "all.json", &program]);
        for &(filter, kept) in filters {
            let status = if kept == 0 { 0 } else { FOUND };
            let options: Vec<_> = filter.split(' ').collect();
            expect(status, &scratch, &[&options[..], &["--json", "live.json", &program]].concat());
            expect(
                status,
                &scratch,
                &[&["report", "all.json", "--json", "after.json"], &options[..]].concat(),
            );
            assert_eq!(ids(&scratch, "live.json").len(), kept, "{filter}");
            assert_eq!(ids(&scratch, "live.json"), ids(&scratch, "after.json"), "{filter}");
        }
    }
}

#[test]
fn bytes_of_a_source_file_name_that_are_not_utf_8_are_escaped() {
    let (scratch, program) = (Scratch::new(), build("tests/programs/renamed_places.cpp"));
    let text = expect(FOUND, &scratch, &["--json=a.json", r"--file=caf\xe9.cpp", &program]).stderr;
    assert_has(&text, r"caf\xe9.cpp:1");
    assert_has(&read(&scratch, "a.json"), r"caf\\xe9.cpp");
}

#[test]
fn a_large_report_keeps_its_order_and_its_structure() {
    let (scratch, sample) = (Scratch::new(), released());
    let (header, finding) = (sample.lines().next().unwrap(), &records(&sample)[0]);
    let wanted: Vec<_> = (1..=1500).map(|number| format!("{number:016x}")).collect();
    let copy = |id: &String| {
        let mut copy = finding.clone();
        copy["id"] = id.as_str().into();
        format!("{copy}\n")
    };
    // The first is too large to be read whole.
    for (name, ids) in [("a", &wanted[..1300]), ("b", &wanted[1300..1400]), ("c", &wanted[1400..])] {
        write(&scratch, name, format!("{header}\n{}", ids.iter().map(copy).collect::<String>()));
    }
    let text = expect(FOUND, &scratch, &["report", "a", "b", "c", "--json=j", "--sarif=s", "--xml=x"]).stdout;
    assert_eq!(text.lines().filter_map(|line| line.strip_prefix("id: ")).collect::<Vec<_>>(), wanted);
    assert!(records(&read(&scratch, "j")).iter().map(|finding| &finding["id"]).eq(&wanted));
    let sarif: Value = serde_json::from_str(&read(&scratch, "s")).unwrap();
    let results = sarif["runs"][0]["results"].as_array().unwrap();
    assert!(results.iter().map(|result| &result["partialFingerprints"]["unsnarlCause/v1"]).eq(&wanted));
    let xml = read(&scratch, "x");
    assert_eq!([xml.matches("\n  <error>").count(), xml.matches("<announcethread>").count()], [1500, 2]);
}

#[test]
fn threads_are_listed() {
    let scratch = Scratch::new();
    expect(FOUND, &scratch, &["--json", "a.json", &one_cause()]);
    let listed = expect(FOUND, &scratch, &["report", "a.json", "--list-threads"]).stdout;
    let rows: Vec<_> = listed
        .lines()
        .skip(1)
        .map(|row| row.split_whitespace().take(4).collect::<Vec<_>>().join(" "))
        .collect();
    assert_eq!(
        rows,
        ["2 1 w2 early", "3 1 w3 early", "4 1 w4 early", "5 1 w5 early", "6 1 w6 early", "7 1 w7 late"]
    );
}

#[test]
fn documents_are_the_same_live_and_afterwards_and_have_the_findings_of_children() {
    let scratch = Scratch::new();
    let script = r#""$0"; exec "$1" racy 0"#;
    expect(FOUND, &scratch, &["--json=a.json", "--sarif=live", "sh", "-c", script, &every_kind(), &ends()]);
    expect(FOUND, &scratch, &["report", "a.json", "--sarif=after"]);
    let results =
        |file| serde_json::from_str::<Value>(&read(&scratch, file)).unwrap()["runs"][0]["results"].take();
    assert_eq!(results("live").as_array().unwrap().len(), 5);
    assert_eq!(results("live"), results("after"));
}

fn released() -> String {
    fs::read_to_string(in_repository("tests/saved/0.1.0.jsonl")).unwrap()
}

#[test]
fn a_file_of_the_first_release_opens_whole() {
    let scratch = Scratch::new();
    write(&scratch, "old.json", released());
    let output = expect(FOUND, &scratch, &["report", "old.json", "--json", "new.json", "--html", "page"]);
    assert_has(&output.stdout, "1 data race, 1 use after free, 1 lock-order cycle, 1 deadlock, ");
    assert_has(&output.stdout, "killed by SIGABRT");
    // Neither the binary nor the source is here.
    assert_has(&output.stdout, "tally = 0;");
    assert_has(&read(&scratch, "page"), "tally = 0;");
    let of_type = |text: &str, wanted: &str| -> Vec<Value> {
        let lines = text.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        lines.filter(|line| line["type"] == wanted).collect()
    };
    let (old, new) = (released(), read(&scratch, "new.json"));
    for wanted in ["finding", "crash"] {
        assert_eq!(of_type(&old, wanted), of_type(&new, wanted));
    }
    for field in ["causes", "kinds", "limits", "processes", "threaded_processes"] {
        assert_eq!(summary(&scratch, "old.json")[field], summary(&scratch, "new.json")[field], "{field}");
    }
}

#[test]
fn a_file_that_is_cut_off_gives_its_whole_findings_and_never_passes() {
    let (scratch, whole) = (Scratch::new(), released());
    for length in (0..whole.len() - 1).step_by(997).chain([5]) {
        let cut = &whole[..length];
        write(&scratch, "cut.json", cut);
        let complete = records(&whole[..whole[..=length].rfind('\n').unwrap_or(0)]).len();
        expect(
            if complete == 0 { 65 } else { FOUND },
            &scratch,
            &["report", "cut.json", "--json", "out.json"],
        );
        assert_eq!(ids(&scratch, "out.json").len(), complete, "at {length}");
    }
}

#[test]
fn a_file_means_the_same_however_it_was_saved() {
    let scratch = Scratch::new();
    let report = |text: String| {
        write(&scratch, "a.json", text);
        expect(FOUND, &scratch, &["report", "a.json"]).stdout
    };
    assert_eq!(
        report(format!("\u{feff}{}", released().trim_end().replace('\n', "\r\n\r\n"))),
        report(released())
    );
}

#[test]
fn what_cannot_be_read_is_refused_by_name() {
    let scratch = Scratch::new();
    write(&scratch, "notes", "hello\n");
    write(&scratch, "later", r#"{"type":"version","version":2,"unsnarl":"9.0.0"}"#);
    write(&scratch, "a.json", released());
    let cases: [(&[&str], _); 4] = [
        (&["absent"], "cannot read absent"),
        (&["notes"], "notes:1: these are not findings"),
        (&["later"], "needs unsnarl 9.0.0"),
        (&["a.json", "--html", "./a.json"], "both an input and an output"),
    ];
    for (arguments, complaint) in cases {
        assert_has(&expect(2, &scratch, &[&["report"], arguments].concat()).stderr, complaint);
    }
    assert_eq!(read(&scratch, "a.json"), released());
}
