//! A program whose right verdict is known must get that verdict, on the marked lines, and no other, under
//! each scheduler.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::Command;

use libtest_mimic::Completion;

use crate::case::{Case, Language};
use crate::support::compile::compile;
use crate::support::findings::{Finding, findings, marked_lines};
use crate::support::run::{Output, Scratch, Status};
use crate::support::{FOUND, Problem, UNSNARL};

const KINDS: [&str; 5] = ["data-race", "use-after-free", "lock-order", "deadlock", "misuse"];

/// A way to build the cases.
struct Variant {
    name: &'static str,
    /// Pairs of compilers for C and C++, in order of preference.
    compilers: &'static [[&'static str; 2]],
    c_flags: &'static str,
    rust_flags: &'static str,
}

const GCC: &[[&str; 2]] = &[["gcc", "g++"]];
const CLANG: &[[&str; 2]] = &[["clang-19", "clang++-19"], ["clang", "clang++"]];

/// The first is the default.
const VARIANTS: [Variant; 4] = [
    Variant { name: "gcc-O2", compilers: GCC, c_flags: "-O2", rust_flags: "-O" },
    Variant { name: "gcc-O0", compilers: GCC, c_flags: "-O0", rust_flags: "" },
    Variant { name: "clang-O2", compilers: CLANG, c_flags: "-O2", rust_flags: "-O" },
    Variant {
        name: "static",
        compilers: GCC,
        c_flags: "-O2 -static",
        rust_flags: "-O -Ctarget-feature=+crt-static",
    },
];

pub fn check(case: &Case) -> Result<Completion, Problem> {
    let expected = Expectation::of(case).map_err(Problem::Failed)?;
    if let Some(feature) = case.words("needs").find(|feature| !cpu_has(feature)) {
        return Ok(Completion::ignored_with(format!("the CPU lacks {feature}")));
    }
    let program = Variant::chosen()?.build(case)?;
    for sched in ["fair", "parallel"] {
        let scratch = Scratch::new();
        let output = scratch.run(
            Command::new(UNSNARL)
                .args(["--sched", sched, "--json"])
                .arg(scratch.path("json"))
                .arg("--")
                .arg(&program),
        );
        expected.judge(case, &output, &findings(&scratch.read("json"))).map_err(|fault| {
            Problem::Failed(format!(
                "under --sched {sched}: {fault}\nprogram: {}\nstandard error:\n{}",
                program.display(),
                output.stderr
            ))
        })?;
    }
    Ok(Completion::Completed)
}

fn cpu_has(feature: &str) -> bool {
    std::fs::read_to_string("/proc/cpuinfo")
        .is_ok_and(|text| text.split_whitespace().any(|word| word == feature))
}

impl Variant {
    fn chosen() -> Result<&'static Self, Problem> {
        let Ok(name) = std::env::var("UNSNARL_TEST_BUILD") else { return Ok(&VARIANTS[0]) };
        VARIANTS.iter().find(|variant| variant.name == name).ok_or_else(|| {
            Problem::Failed(format!("UNSNARL_TEST_BUILD must be one of {:?}", VARIANTS.map(|each| each.name)))
        })
    }

    fn build(&self, case: &Case) -> Result<PathBuf, Problem> {
        let path = std::env::var_os("PATH").unwrap_or_default();
        let installed = |name| std::env::split_paths(&path).any(|folder| folder.join(name).exists());
        let [cc, cxx] = *self.compilers.iter().find(|[cc, _]| installed(cc)).unwrap_or(&self.compilers[0]);
        let (compiler, dialect, flags) = match case.language {
            Language::C => (cc, "-std=gnu11 -pthread -g", self.c_flags),
            Language::Cpp => (cxx, "-std=c++20 -pthread -g", self.c_flags),
            Language::Rust => ("rustc", "--edition=2021 -g", self.rust_flags),
        };
        let flags = [dialect, flags].into_iter().flat_map(str::split_whitespace).chain(case.words("flags"));
        compile(case.header("cc").unwrap_or(compiler), &case.path, &flags.collect::<Vec<_>>())
    }
}

struct Expectation<'a> {
    /// `None` for a clean program.
    kind: Option<&'a str>,
    also: Vec<&'a str>,
    lines: BTreeSet<usize>,
}

impl<'a> Expectation<'a> {
    fn of(case: &'a Case) -> Result<Self, String> {
        let kind = Some(case.header("expect").ok_or("no `// expect:` line")?).filter(|&kind| kind != "clean");
        let also: Vec<_> = case.words("also").map(|word| word.trim_end_matches(',')).collect();
        let lines = marked_lines(&case.text);
        if let Some(unknown) = kind.iter().chain(&also).find(|kind| !KINDS.contains(kind)) {
            return Err(format!("`{unknown}` is not one of {KINDS:?}"));
        }
        if kind.is_none() != lines.is_empty() && case.header("lines") != Some("none") {
            return Err("a case has `// HERE` lines exactly if it expects a finding".into());
        }
        Ok(Self { kind, also, lines })
    }

    fn judge(&self, case: &Case, output: &Output, found: &[Finding]) -> Result<(), String> {
        if output.status == Status::TimedOut {
            return Err("hang".into());
        }
        let (wanted, others): (Vec<_>, Vec<_>) =
            found.iter().partition(|each| Some(&*each.kind) == self.kind);
        if let Some(stray) = others.iter().find(|each| !self.also.contains(&&*each.kind)) {
            return Err(format!("false report: {} at lines {:?}", stray.kind, stray.lines_in(&case.path)));
        }
        if let Some(kind) = self.kind {
            let named: Vec<_> = wanted.iter().map(|each| each.lines_in(&case.path)).collect();
            if named.is_empty() {
                return Err(format!("missed: no {kind}, and the run ended with {:?}", output.status));
            }
            if !named.iter().any(|lines| lines.is_superset(&self.lines)) {
                return Err(format!("wrong lines: wanted {:?}, got {named:?}", self.lines));
            }
        }
        let status = Status::Exit(if found.is_empty() { 0 } else { FOUND });
        if output.status != status {
            return Err(format!("wrong status: wanted {status:?}, got {:?}", output.status));
        }
        let own_stderr = case.header("stderr").map(|line| format!("{line}\n")).unwrap_or_default();
        if found.is_empty() && output.stderr != own_stderr {
            return Err(format!("a clean run must leave standard error as {own_stderr:?}"));
        }
        Ok(())
    }
}
