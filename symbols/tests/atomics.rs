//! Verdicts on the moves that real compilers emit. The programs' function names hold the expectations.

mod support;

use std::time::{Duration, SystemTime};

use support::moves::moves;
use support::{Workshop, available, function};
use unsnarl_symbols::Atomicity::{self, Atomic, Plain, Unknown};
use unsnarl_symbols::{Function, Module};

const C: &str = "-g -fopenmp -shared -fPIC -DFROM_COMMAND_LINE(p)=*p atomics.c";
const CPP: &str = "-g -std=c++20 -shared -fPIC atomics.cpp";
const RUST: &str = "rustc --edition=2021 --crate-type=cdylib atomics.rs";

fn verdicts(module: &Module, function: Function, store: bool) -> Vec<Atomicity> {
    let moves = moves(module, function).into_iter().filter(|(_, access)| access.store == store);
    moves.map(|(instruction, access)| module.classify(instruction.ip(), access)).collect()
}

fn check(module: &Module, build: &str) {
    let (mut checked, mut wrong) = (0, Vec::new());
    for function in module.functions().filter(|function| !function.name.contains('.')) {
        for (expected, store) in function.name.split('_').zip([false, true]) {
            let found = verdicts(module, function, store);
            let all = |verdict| !found.is_empty() && found.iter().all(|&found| found == verdict);
            let holds = match expected {
                "ordered" => all(Atomic),
                "plain" => all(Plain),
                "unknown" => all(Unknown),
                "some" => found.contains(&Atomic),
                "none" => found.is_empty(),

                _ => break,
            };
            checked += 1;
            if !holds {
                wrong.push(format!("{} (stores: {store}): {found:?}", function.name));
            }
        }
    }
    assert!(checked >= 10 && wrong.is_empty(), "{build}: {wrong:#?}");
}

fn check_builds(compilers: &[&str], arguments: &str) {
    for compiler in compilers.iter().filter(|compiler| available(compiler)) {
        let workshop = Workshop::new();
        check(&workshop.build(&format!("{compiler} {arguments}")), compiler);
    }
}

#[test]
fn c_from_gcc() {
    check_builds(
        &["gcc -O2 -fno-ipa-icf", "gcc -O0", "gcc -O1 -gdwarf-4", "gcc -O1 -gsplit-dwarf", "gcc -O1 -flto"],
        C,
    );
}

#[test]
fn c_from_clang() {
    check_builds(&["clang-19 -O2", "clang-19 -O0", "clang-19 -O2 -gdwarf-4"], C);
}

#[test]
fn cpp_with_and_without_source() {
    for compiler in ["g++ -O2 -fno-ipa-icf", "g++ -O1 -fno-plt -gdwarf-4", "clang++-19 -O2"] {
        if available(compiler) {
            let workshop = Workshop::new();
            check(&workshop.build(&format!("{compiler} {CPP}")), compiler);
            workshop.run("rm atomics.cpp");
            check(&workshop.open("out"), compiler);
        }
    }
}

#[test]
fn rust() {
    let workshop = Workshop::new();
    for level in ["full", "line-tables-only"] {
        workshop.run(&format!("{RUST} -O -C debuginfo={level} -o {level}"));
    }
    workshop.run("rm atomics.rs");
    for level in ["full", "line-tables-only"] {
        check(&workshop.open(level), level);
    }
}

#[test]
fn unoptimised_atomics_are_functions_of_their_own() {
    for (build, name) in [(format!("g++ {CPP}"), "cvbEv"), (format!("{RUST} -g"), "11atomic_load")] {
        let module = Workshop::new().build(&build);
        let loads = module.functions().filter(|function| function.name.contains(name));
        let found: Vec<_> = loads.flat_map(|function| verdicts(&module, function, false)).collect();
        assert!(!found.is_empty() && found.iter().all(|&verdict| verdict == Atomic), "{build}: {found:?}");
    }
}

#[test]
fn c_needs_the_source_that_was_compiled() {
    for compiler in ["gcc", "clang-19"].into_iter().filter(|compiler| available(compiler)) {
        let workshop = Workshop::new();
        workshop.build(&format!("{compiler} -O2 {C}"));
        let assert_only_types_speak = || {
            let module = workshop.open("out");
            let loads = |name| verdicts(&module, function(&module, name), false);
            assert_eq!(loads("ordered_none_builtin"), [Unknown]);
            assert_eq!(loads("plain_none_macro"), [Unknown]);
            assert_eq!(loads("ordered_none_global_member"), [Atomic]);
        };
        let path = workshop.path("atomics.c");
        std::fs::write(&path, std::fs::read_to_string(&path).unwrap().replace("__atomic", "__simple"))
            .unwrap();
        std::fs::File::open(&path).unwrap().set_modified(SystemTime::now() + Duration::from_secs(9)).unwrap();
        assert_only_types_speak();
        workshop.run("rm atomics.c");
        assert_only_types_speak();
    }
}

#[test]
fn nothing_is_known_without_debug_information() {
    let module = Workshop::new().build(&format!("gcc -O2 {C} -g0"));
    assert!(!module.has_debug_info());
    assert_eq!(verdicts(&module, function(&module, "plain_none_macro"), false), [Unknown]);
}
