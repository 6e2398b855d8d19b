//! Links `unsnarl` as a static position-independent executable, with the engine's memory functions.
//!
//! Invariant: no dynamic loader runs for the engine, so the guest's `LD_*` variables cannot reach it,
//! and every fixed address is left to the guest.
//!
//! `-C target-feature=+crt-static` would do the same, but only `.cargo/config.toml` can ask for it, and
//! `cargo install --git` ignores that file. Without it rustc names shared libraries, so each is shadowed
//! by a linker script that names the archives.

use std::error::Error;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

/// Each library that rustc names, with the archives that replace it.
const LIBRARIES: &[(&str, &[&str])] = &[
    ("c", &["libc.a", "libgcc.a", "libgcc_eh.a"]),
    ("gcc_s", &["libgcc_eh.a", "libgcc.a"]),
    ("dl", &["libdl.a"]),
    ("m", &["libm.a"]),
    ("pthread", &["libpthread.a"]),
    ("rt", &["librt.a"]),
    ("util", &["libutil.a"]),
];

/// Defined in `mem.rs` and `placement.rs` of `vm/src/host`, which say why.
const WRAPPED: &[&str] =
    &["memcpy", "memmove", "memset", "memcmp", "bcmp", "strlen", "mmap", "mmap64", "__mmap"];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo:rerun-if-changed=build.rs");
    if env::var("TARGET")? != "x86_64-unknown-linux-gnu" {
        println!("cargo::error=unsnarl builds only for x86_64-unknown-linux-gnu");
        return Ok(());
    }

    // Not `OUT_DIR` itself, where Cargo might look for real shared libraries.
    let scripts = PathBuf::from(env::var("OUT_DIR")?).join("static");
    fs::create_dir_all(&scripts)?;
    for (library, archives) in LIBRARIES {
        let mut group = String::new();
        for archive in *archives {
            let Some(path) = locate(archive) else {
                println!(
                    "cargo::error=the C compiler cannot find {archive}: install it and the static C library \
                     (libc6-dev on Debian and Ubuntu, glibc-static on Fedora)"
                );
                return Ok(());
            };
            group += &format!("\"{}\" ", path.display());
        }
        fs::write(scripts.join(format!("lib{library}.so")), format!("GROUP ( {group})\n"))?;
    }

    println!("cargo:rustc-link-arg-bins=-static-pie");
    println!("cargo:rustc-link-arg-bins=-L{}", scripts.display());
    for function in WRAPPED {
        // `--undefined` takes the definition from its rlib, and makes its absence an error.
        println!("cargo:rustc-link-arg-bins=-Wl,--wrap={function},--undefined=__wrap_{function}");
    }
    Ok(())
}

/// Asks the compiler that rustc links with, which repeats the bare name if it has no such file.
fn locate(archive: &str) -> Option<PathBuf> {
    let compiler = env::var_os("RUSTC_LINKER").unwrap_or_else(|| "cc".into());
    let output = Command::new(compiler).arg(format!("-print-file-name={archive}")).output().ok()?;
    let path = PathBuf::from(String::from_utf8(output.stdout).ok()?.trim_end());
    path.is_absolute().then_some(path)
}
