//! `--baseline`, and the identifiers that it rests on.

use std::process::Command;

use super::*;
use support::{FOUND, in_repository};

#[test]
fn only_new_findings_fail_live_and_afterwards() {
    let scratch = Scratch::new();
    expect(FOUND, &scratch, &["--json=apples.json", "--function=pick_apples", &two_races()]);
    let live = expect(FOUND, &scratch, &["--baseline=apples.json", "--json=both.json", &two_races()]).stderr;
    let after = expect(FOUND, &scratch, &["report", "both.json"]).stdout;
    for text in [live, after] {
        assert!(text.contains("pick_pears") && !text.contains("pick_apples"), "{text}");
        assert_has(&text, "the baseline holds 1 finding");
    }
    // The run's own file has both, and so can be the next baseline.
    assert_eq!(
        expect(0, &scratch, &["--baseline=both.json", "sh", "-c", "\"$0\"; true", &two_races()]).stderr,
        ""
    );
    expect(0, &scratch, &["report", "apples.json", "--baseline", "both.json"]);
}

#[test]
fn a_baseline_survives_edits_and_another_build_folder() {
    let scratch = Scratch::new();
    let source = fs::read_to_string(in_repository("tests/programs/two_races.c")).unwrap();
    for (folder, flags, start) in
        [("old", "-O0", ""), ("new", "-O1", "int added(void) {\n    return 1;\n}\n")]
    {
        fs::create_dir(scratch.path("work").join(folder)).unwrap();
        write(
            &scratch,
            &format!("{folder}/fruit.c"),
            source.replace("int apples,", &format!("{start}int apples,")),
        );
        let build = format!("cd {folder} && cc -g {flags} -pthread fruit.c -o fruit");
        assert_eq!(scratch.run(Command::new("sh").args(["-c", &build])).status, Status::Exit(0));
    }
    expect(FOUND, &scratch, &["--json=base.json", "old/fruit"]);
    expect(0, &scratch, &["--baseline=base.json", "--json=now.json", "new/fruit"]);
    assert_eq!(ids(&scratch, "now.json").len(), 2);
}

#[test]
fn a_baseline_must_exist_and_is_never_overwritten() {
    let scratch = Scratch::new();
    assert_has(&expect(2, &scratch, &["--baseline=base.json", "true"]).stderr, "cannot read base.json");
    expect(FOUND, &scratch, &["--json=base.json", &two_races()]);
    expect(2, &scratch, &["--baseline=base.json", "--json=base.json", "true"]);
    assert_eq!(ids(&scratch, "base.json").len(), 2);
}

#[test]
fn a_baseline_of_the_first_release_holds_findings_whose_identifiers_have_changed() {
    let (scratch, program) = (Scratch::new(), build("tests/programs/renamed_places.cpp"));
    write(&scratch, "old.json", fs::read(in_repository("tests/saved/0.1.0-renamed_places.jsonl")).unwrap());
    expect(FOUND, &scratch, &["--json=now.json", &program]);
    let (old, now) = (ids(&scratch, "old.json"), ids(&scratch, "now.json"));
    assert!(now.len() == 3 && now.iter().all(|id| !old.contains(id)), "{old:?} {now:?}");
    expect(0, &scratch, &["--baseline=old.json", &program]);
    expect(0, &scratch, &["report", "now.json", "--baseline=old.json"]);
    expect(FOUND, &scratch, &["--baseline=old.json", &two_races()]);
}
