//! What the text of a report says of each program in `reading/`, with and without optimisation, and where its
//! debug information can come from.

// Each test binary uses its own part of this.
#[allow(dead_code)]
mod support;

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::mpsc;

use support::compile::compile;
use support::run::{Output, Scratch, Status};
use support::{FOUND, UNSNARL, entries, in_repository};

fn is_installed(program: &str) -> bool {
    Command::new(program).arg("--version").output().is_ok()
}

/// Checks each `// says: TEXT` and `// never: TEXT` of the programs with this extension.
fn check(extension: &str, compiler: &str, flags: &[&str]) {
    let sources = entries(&in_repository("tests/reading"));
    let mut faults = Vec::new();
    for source in sources.iter().filter(|path| path.extension().is_some_and(|own| own == extension)) {
        let program = compile(compiler, source, &[&["-g"], flags].concat()).unwrap();
        let output = Scratch::new().run(Command::new(UNSNARL).arg(program));
        let text = fs::read_to_string(source).unwrap();
        let tagged = |tag| text.lines().filter_map(move |line| line.strip_prefix(tag));
        assert!(tagged("// says: ").next().is_some(), "{} expects nothing", source.display());
        let missing: Vec<_> = tagged("// says: ").filter(|&wanted| !output.stderr.contains(wanted)).collect();
        let present: Vec<_> = tagged("// never: ").filter(|&barred| output.stderr.contains(barred)).collect();
        if output.status != Status::Exit(FOUND) || !missing.is_empty() || !present.is_empty() {
            faults.push(format!(
                "{} {flags:?} lacks {missing:?} and has {present:?}:\n{}",
                source.display(),
                output.stderr
            ));
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

fn check_c_family(extension: &str, compilers: [&str; 2]) {
    let [gcc, clang] = compilers;
    for compiler in [gcc].into_iter().chain(is_installed(clang).then_some(clang)) {
        for level in ["-O0", "-O2"] {
            check(extension, compiler, &["-pthread", level]);
        }
    }
}

#[test]
fn c() {
    check_c_family("c", ["gcc", "clang-19"]);
}

#[test]
fn c_with_other_forms_of_debug_information() {
    check("c", "gcc", &["-pthread", "-O2", "-gdwarf-4", "-gz"]);
    check("c", "gcc", &["-pthread", "-O2", "-static"]);
}

#[test]
fn cpp() {
    check_c_family("cpp", ["g++", "clang++-19"]);
}

#[test]
fn rust() {
    for level in ["-Copt-level=0", "-Copt-level=2"] {
        check("rs", "rustc", &["--edition=2024", level]);
    }
}

mod debuginfod {
    use super::*;

    const BUILD_ID: &str = "00112233445566778899aabbccddeeff00112233";

    /// `tests/programs/childless.c` with its debug information, and stripped.
    fn build(scratch: &Scratch) -> [PathBuf; 2] {
        let flags = ["-g", "-O2", "-pthread", &format!("-Wl,--build-id=0x{BUILD_ID}")];
        let whole = compile("cc", &in_repository("tests/programs/childless.c"), &flags).unwrap();
        let stripped = scratch.path("stripped");
        assert_eq!(
            scratch.run(Command::new("strip").arg(&whole).arg("-o").arg(&stripped)).status,
            Status::Exit(0)
        );
        [whole, stripped]
    }

    /// Answers every request with `file`, or with 404. Returns its URL, and the requests as they come.
    fn serve(file: Option<&Path>) -> (String, mpsc::Receiver<String>) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let (status, body) =
            file.map_or(("404 Not Found", Vec::new()), |file| ("200 OK", fs::read(file).unwrap()));
        let (requested, requests) = mpsc::channel();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
                _ = requested.send(head[0].clone());
                _ = write!(
                    stream,
                    "HTTP/1.1 {status}\r\nContent-Length: {}\r\nConnection: close\r\n\r\n",
                    body.len()
                );
                _ = stream.write_all(&body);
            }
        });
        (url, requests)
    }

    fn run(scratch: &Scratch, program: &Path, argument: &str, variables: &[(&str, &str)]) -> Output {
        let mut command = Command::new(UNSNARL);
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap());
        command.env("DEBUGINFOD_CACHE_PATH", scratch.path("cache")).envs(variables.iter().copied());
        let output = scratch.run(command.arg(program).arg(argument));
        assert_eq!(output.stdout, "no child, no signal, no descriptor\n", "{output:#?}");
        output
    }

    fn has_client() -> bool {
        let found = is_installed("debuginfod-find");
        assert!(found || std::env::var_os("CI").is_none(), "debuginfod-find is not installed");
        found
    }

    #[track_caller]
    fn assert_bare(output: &Output) {
        assert_eq!(output.status, Status::Exit(FOUND));
        assert!(output.stderr.contains(" at stripped+0x"), "{}", output.stderr);
        assert!(output.stderr.contains("build stripped with `-g`"), "{}", output.stderr);
    }

    #[test]
    fn names_a_stripped_program_unnoticed_and_only_for_a_finding() {
        if !has_client() {
            return;
        }
        let scratch = Scratch::new();
        let [whole, stripped] = build(&scratch);
        let (url, requests) = serve(Some(&whole));

        assert_eq!(run(&scratch, &stripped, "clean", &[("DEBUGINFOD_URLS", &url)]).status, Status::Exit(0));
        assert_eq!(requests.try_iter().count(), 0);

        let output = run(&scratch, &stripped, "racy", &[("DEBUGINFOD_URLS", &url)]);
        assert!(output.stderr.contains("data race on `tally.sum`"), "{}", output.stderr);
        assert!(output.stderr.contains("in `add` (childless.c:"), "{}", output.stderr);
        assert_eq!(
            Vec::from_iter(requests.try_iter()),
            [format!("GET /buildid/{BUILD_ID}/debuginfo HTTP/1.1")]
        );

        assert_bare(&run(&scratch, &stripped, "racy", &[]));
    }

    #[test]
    fn a_missing_or_wrong_file_leaves_offsets() {
        if !has_client() {
            return;
        }
        let other = compile("cc", &in_repository("tests/programs/childless.c"), &["-g", "-pthread"]).unwrap();
        for file in [None, Some(&*other), Some(&*in_repository("README.md"))] {
            let (scratch, (url, requests)) = (Scratch::new(), serve(file));
            assert_bare(&run(&scratch, &build(&scratch)[1], "racy", &[("DEBUGINFOD_URLS", &url)]));
            assert_eq!(requests.try_iter().count(), 1);
        }
    }

    #[test]
    fn a_missing_client_is_named() {
        let (scratch, (url, _)) = (Scratch::new(), serve(None));
        let output = run(&scratch, &build(&scratch)[1], "racy", &[("DEBUGINFOD_URLS", &url), ("PATH", "")]);
        assert_bare(&output);
        assert!(output.stderr.contains("`debuginfod-find` could not be run"), "{}", output.stderr);
    }
}
