//! The recipes of `docs/ci.md`. Each project has a test named `racy` and one named `clean`, and both pass
//! without unsnarl.

use crate::expect;
use crate::support::run::Scratch;

/// `command` ends where the name of a test goes, and `evidence` prints the report if `command` does not.
fn check(scratch: &Scratch, command: &str, evidence: &str) {
    let run = |succeeds, test| {
        expect(
            succeeds,
            scratch,
            &format!(r#"export UNSNARL_OPTIONS="--json $PWD/{test}/"; {command} {test}"#),
        )
    };
    run(true, "clean");
    let gate = expect(true, scratch, "unsnarl report clean");
    assert!(gate.contains("no findings") && !gate.contains("; 0 of"), "{gate}");
    let output = run(false, "racy") + &expect(true, scratch, evidence);
    assert!(output.contains("error[data-race]"), "{output}");
    assert!(expect(false, scratch, "unsnarl report racy").contains("error[data-race]"));
    expect(true, scratch, "rm -r clean racy");
}

pub fn ctest() {
    let scratch = Scratch::new();
    let configure = r#"cmake -S "$TESTS/projects/c" -B build -DCMAKE_BUILD_TYPE=Debug \
        -DMEMORYCHECK_COMMAND="$(command -v unsnarl)" -DMEMORYCHECK_TYPE=Valgrind \
        -DMEMORYCHECK_COMMAND_OPTIONS="--tool=helgrind --trace-children=yes --error-exitcode=1"
        cmake --build build
        ctest --test-dir build"#;
    expect(true, &scratch, configure);
    check(
        &scratch,
        "ctest --test-dir build -T memcheck -R",
        "cat build/Testing/Temporary/MemoryChecker.*.log",
    );
}

pub fn meson() {
    let scratch = Scratch::new();
    expect(
        true,
        &scratch,
        r#"meson setup build "$TESTS/projects/c"; meson test -C build; ln -s "$0" valgrind"#,
    );
    for wrapper in ["unsnarl", "$PWD/valgrind --error-exitcode=1"] {
        check(&scratch, &format!(r#"meson test -C build --print-errorlogs --wrapper "{wrapper}""#), "true");
    }
}

const RUNNER: &str = "unset CARGO_TARGET_DIR; export CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_RUNNER=unsnarl";

fn rust_project() -> Scratch {
    let scratch = Scratch::new();
    expect(true, &scratch, r#"cp -r "$TESTS/projects/rust/." ."#);
    scratch
}

pub fn cargo_test() {
    let scratch = rust_project();
    expect(true, &scratch, "unset CARGO_TARGET_DIR; cargo test --lib");
    check(&scratch, &format!("{RUNNER}; cargo test --lib"), "true");
    check(&scratch, &format!("{RUNNER}; RUSTDOCFLAGS=-Cdebuginfo=2 cargo test --doc"), "true");
}

pub fn nextest() {
    check(&rust_project(), &format!("{RUNNER}; cargo nextest run"), "true");
}
