//! What each kind of entry matches, and which files are refused.

mod support;

use std::fs;

use support::*;
use unsnarl_reports::*;

fn load(text: &str) -> Result<Rules, String> {
    let run = Run::new();
    fs::write(run.path("rules"), text).unwrap();
    let without_folder = |error: Error| error.to_string().rsplit_once("/rules:").unwrap().1.to_owned();
    Rules::load(&[run.path("rules")], &[]).map_err(without_folder)
}

fn hides(text: &str, finding: &Finding) -> bool {
    let run = Run::new();
    let reporter = run.start_with(Options { rules: load(text).unwrap(), ..run.options() });
    reporter.report(finding.clone());
    reporter.finish(2).findings == 0
}

/// An entry whose lines are separated by spaces.
fn entry(lines: &str) -> String {
    format!("{{\n  a name\n  {}\n}}\n", lines.replace(' ', "\n  "))
}

fn race() -> Finding {
    let add = Frame { mangled: Some("_ZN4Bank3addEi".into()), ..frame("Bank::add(int)", "/src/bank.cc", 12) };
    let later =
        vec![libc("memcpy"), add, frame("work", "/src/pool.cc", 30), libc("start_thread"), libc("clone3")];
    let memory = Memory::Global { name: "ledger.rows[3]".into(), offset: 0, module: None };
    race_between(later, vec![frame("audit", "/src/audit.c", 7), frame("check", "/src/audit.c", 9)])
        .with_memory(memory)
}

fn misuse() -> Finding {
    let event = access(What::Unlock, 1, vec![libc("pthread_mutex_unlock"), frame("main", "/src/main.c", 5)]);
    Finding::misuse(Misuse::UnlockUnlocked, vec![event.on(Lock::new(LockKind::Mutex, 8, None))])
}

#[track_caller]
fn check(finding: &Finding, file: fn(&str) -> String, matching: &[&str], others: &[&str]) {
    for text in matching.iter().chain(others) {
        assert_eq!(hides(&file(text), finding), matching.contains(text), "{text}");
    }
}

#[test]
fn frames_in_valgrinds_syntax() {
    let matching = [
        "fun:memcpy",
        "fun:mem?py@@GLIBC_2.14 fun:_ZN4Bank*",
        "... fun:Bank::add ... fun:work",
        "obj:*/libc.so.6 src:bank.cc:12 src:p*.cc",
        "... src:src/bank.cc:12",
        "fun:* obj:/build/bank",
        "fun:audit fun:check ...",
        "obj:*/vgpreload_helgrind-amd64-linux.so fun:_ZN4Bank3addEi",
        "... fun:work fun:mythread_wrapper fun:start_thread fun:clone",
        "... fun:work fun:vgDrd_thread_wrapper",
    ];
    let others = [
        "fun:work",
        "fun:memcpy fun:work",
        "fun:memcpy obj:bank",
        "... src:bank.cc:13",
        "... src:lib/bank.cc",
        "... src:s*",
        "fun:audit fun:check fun:main",
        "fun:memcpy fun:_ZN4Bank* fun:mythread_wrapper",
        "fun:mythread_wrapper",
        "fun:mutex_lock_WRK",
        "obj:*vgpreload* fun:audit",
    ];
    check(&race(), |frames| entry(&format!("Helgrind:Race {frames}")), &matching, &others);
}

#[test]
fn kinds_and_wrappers_in_valgrinds_syntax() {
    let matching = [
        "Helgrind:UnlockUnlocked fun:mutex_unlock_WRK fun:pthread_mutex_unlock fun:main",
        "Helgrind:PthAPIerror fun:pthread_mutex_unlock@@GLIBC* fun:mutex_unlock_WRK fun:pthread_mutex_unlock@* fun:main",
        "Helgrind:UnlockBogus fun:mutex_unlock_WRK fun:main",
        "Helgrind:Misc obj:*vgpreload* fun:pthread_mutex_unlock",
        "drd:MutexErr fun:pthread_mutex_unlock_intercept fun:pthread_mutex_unlock fun:main",
        "Memcheck,helgrind:unlockunlocked ... fun:main",
    ];
    let others = [
        "Helgrind:UnlockForeign ... fun:main",
        "Helgrind:Race ... fun:main",
        "Helgrind:Misc fun:mutex_lock_WRK",
        "Helgrind:Misc ... fun:start_thread",
        "drd:CondErr ... fun:main",
        "ThreadSanitizer:UnlockForeign ... fun:main",
        "pmemcheck:Store ... fun:main",
        "Memcheck:Param write(buf) ... fun:main",
    ];
    check(&misuse(), entry, &matching, &others);
}

#[test]
fn thread_sanitizers_syntax() {
    let matching = [
        "race:Bank::add",
        "race:^Bank::add$",
        "race:audit.c # why",
        "race:^work$",
        "race:src/*.cc",
        "race:^check",
        "race:/bank$",
        "race:^ledger$",
        "race_top:audit$",
        "called_from_lib:bank",
    ];
    let others = [
        "race:^ork",
        "race:wor$",
        "race:work#1",
        "race:w?rk",
        "race:rows",
        "race_top:work",
        "mutex:work",
        "deadlock:work",
        "thread:work",
    ];
    check(&race(), str::to_owned, &matching, &others);
    check(&misuse(), str::to_owned, &["mutex:main"], &["race:main", "deadlock:main"]);
}

#[test]
fn a_file_means_the_same_however_it_was_saved() {
    for clean in [entry("Helgrind:Race #comment fun:audit"), "race:^audit$\n".to_owned()] {
        let saved = [
            clean.replace('\n', "\r\n"),
            clean.replace('\n', "\r"),
            clean.replace('\n', " \t\n\n"),
            format!("\u{feff}{clean}"),
            clean.replace('\n', "\t# why\n"),
            clean.trim_end().to_owned(),
        ];
        saved.iter().for_each(|text| assert!(hides(text, &race()) && !hides(text, &misuse()), "{text:?}"));
    }
}

#[test]
fn a_malformed_file_is_refused_with_its_line() {
    let cases = [
        ("\n# note\nleak:foo".to_owned(), "3: expected `{`"),
        ("race:a\r\nrace:".to_owned(), "2: `race:` has no pattern"),
        (
            format!("\n{{\nname\nHelgrind:Race\nfun:a\n{}", entry("drd:CondErr fun:b")),
            "2: this entry has no closing",
        ),
        ("{\nHelgrind:Race\nfun:a\n}".to_owned(), "3: expected a line such as `Helgrind:Race`"),
        (entry("Helgrind:Rice fun:a"), "3: unknown kind `Rice`"),
        (entry("Helgrind:Race ..."), "3: an entry needs at least one frame"),
        (entry("Helgrind:Race fun:a func:b"), "5: expected `fun:NAME`"),
        (entry("Helgrind:Race src:a.c:x"), "4: expected `fun:NAME`"),
        (entry("Helgrnd:Race fun:a"), "3: `Race` is a kind of `Helgrind`, not of `Helgrnd`"),
        (entry("ddr:MutexErr fun:a"), "3: `MutexErr` is a kind of `drd`"),
        ("r\0a\0c\0e\0".to_owned(), "1: this is not UTF-8"),
    ];
    for (text, complaint) in cases {
        let error = load(&text).unwrap_err();
        assert!(error.starts_with(complaint), "{error}");
    }
}
