//! The loader's verdicts on files made here, checked against the kernel's where it has one.

use std::ffi::CString;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::*;

struct Directory {
    path: PathBuf,
    /// A child briefly inherits files that another test is writing, which would make them busy.
    _alone: MutexGuard<'static, ()>,
}

impl Directory {
    fn new() -> Self {
        static ALONE: Mutex<()> = Mutex::new(());
        let _alone = ALONE.lock().unwrap_or_else(PoisonError::into_inner);
        let path = std::env::temp_dir().join(format!("unsnarl-loader-{}", std::process::id()));
        fs::create_dir_all(&path).unwrap();
        Self { path, _alone }
    }

    fn file(&self, name: &str, mode: u32, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, contents).unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(mode)).unwrap();
        path
    }
}

impl Drop for Directory {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.path);
    }
}

/// A position-independent program: one writable segment with zero-filled pages, aligned to 2 MiB.
fn tiny_elf(interpreter: Option<&Path>) -> Vec<u8> {
    let name = interpreter.map(|path| CString::new(path.as_os_str().as_bytes()).unwrap());
    let name = name.as_ref().map_or(&[][..], |name| name.as_bytes_with_nul());
    let count = 1 + u64::from(interpreter.is_some());
    let header = [0x0001_0102_464c_457f, 0, 0x1_003e_0003, 0xb0, 64, 0, 0x38_0040 << 32, count];
    let load = [0x6_0000_0001, 0, 0, 0, 0xb0, 0x3000, 2 << 20];
    let interp = [3, 0xb0, 0, 0, name.len() as u64, 0, 1];
    let words = header.into_iter().chain(load).chain(interp);
    words.flat_map(u64::to_le_bytes).chain(name.iter().copied()).chain([0xff; 64]).collect()
}

fn patched(offset: usize, bytes: &[u8]) -> Vec<u8> {
    let mut elf = tiny_elf(None);
    elf[offset..][..bytes.len()].copy_from_slice(bytes);
    elf
}

fn refusal(path: &Path) -> LoadError {
    Program::at(path, vec![]).unwrap_err()
}

#[test]
fn refusals_name_the_cause_and_have_the_kernels_errno() {
    let directory = Directory::new();
    let text = directory.file("text", 0o755, "some text\n".repeat(10));
    let program = |name, contents: &[u8]| directory.file(name, 0o755, contents);
    for (path, cause) in [
        (directory.path.join("missing"), "was not found"),
        (text.join("below"), "Not a directory"),
        (directory.path.clone(), "is a directory"),
        ("/dev/null".into(), "not a regular file"),
        (directory.file("private", 0o644, tiny_elf(None)), "not executable"),
        (text.clone(), "no #! line"),
        (program("binary", b"\x01\0\x02"), "not in an executable format"),
        (program("crlf", b"#!/bin/sh\r\n"), r#""/bin/sh\r", which was not found"#),
        (program("blank", b"#! \n"), "names no interpreter"),
        (program("long", format!("#!/{}\n", "a".repeat(300)).as_bytes()), "too long"),
        (program("short", &tiny_elf(None)[..40]), "truncated"),
        (program("headerless", &tiny_elf(None)[..100]), "truncated"),
        (program("object", &patched(16, &[1])), "object file"),
        (program("orphan", &tiny_elf(Some("/missing/ld.so".as_ref()))), "which was not found"),
        (program("misled", &tiny_elf(Some(&text))), "which is not in an executable format"),
    ] {
        let error = refusal(&path);
        assert!(error.to_string().contains(cause), "{error}");
        assert!(!error.may_run_natively(), "{error}");
        assert_eq!(Some(error.errno()), Command::new(&path).spawn().unwrap_err().raw_os_error(), "{error}");
        assert_eq!(error.exit_status(), if cause.contains("was not found") { 127 } else { 126 });
    }
}

#[test]
fn some_refusals_are_left_to_the_kernel() {
    let directory = Directory::new();
    for (contents, cause) in [
        (patched(4, &[1]), "32-bit"),
        (patched(18, &[183]), "(aarch64)"),
        (patched(24, &[0]), "shared library"),
        (tiny_elf(None)[..130].to_vec(), "truncated"),
    ] {
        let error = refusal(&directory.file("program", 0o755, contents));
        assert!(error.to_string().contains(cause) && error.may_run_natively(), "{error}");
    }
}

#[test]
fn shebang_lines_give_the_kernels_arguments() {
    let directory = Directory::new();
    let show = directory.file("show", 0o755, "#!/bin/sh\nprintf '[%s]' \"$0\" \"$@\"\n");
    let long = format!(" {}\n", "x".repeat(300));
    for rest in ["\n", "", " ", " \t\n", " one  two \t\nthree", "\tone ", " a\0b\n", "\0 a\n", &long] {
        let script = directory.file("script", 0o755, format!("#! {}{rest}", show.display()));
        let native = Command::new(&script).arg("last").output().unwrap().stdout;
        let program = Program::at(&script, vec!["ignored".into(), "last".into()]).unwrap();
        let ours: String = program.args()[1..].iter().map(|arg| format!("[{}]", arg.display())).collect();
        assert_eq!(ours, String::from_utf8(native).unwrap(), "{rest:?}");
        assert_eq!(program.binary(), "/bin/sh");
    }
}

#[test]
fn scripts_nest_as_deeply_as_in_the_kernel() {
    let directory = Directory::new();
    let mut path = PathBuf::from("/bin/true");
    for depth in 0..8 {
        path = directory.file(&depth.to_string(), 0o755, format!("#!{}\n", path.display()));
        let native =
            Command::new(&path).stdout(Stdio::null()).status().err().and_then(|it| it.raw_os_error());
        assert_eq!(Program::at(&path, vec![]).err().map(|error| error.errno()), native);
    }
}

#[test]
fn the_search_passes_over_what_cannot_run() {
    let directory = Directory::new();
    directory.file("a/tool/inside", 0o755, "");
    directory.file("b/tool", 0o644, "");
    let text = directory.file("c/tool", 0o755, "echo\n");
    let find = |entries: &[&str]| {
        let path = std::env::join_paths(entries.iter().map(|entry| directory.path.join(entry))).unwrap();
        search::find("tool".as_ref(), vec!["tool".into(), "last".into()], Some(&path))
    };
    assert_eq!(find(&["none", "a"]).unwrap_err().exit_status(), 127);
    assert_eq!(find(&["a", "b", "none"]).unwrap_err().errno(), libc::EACCES);
    assert_eq!(find(&["a", "b", "c"]).unwrap().args(), [Path::new("/bin/sh"), &text, Path::new("last")]);
}

#[test]
fn set_id_bits_that_change_nothing_are_no_privilege() {
    let directory = Directory::new();
    assert!(!Program::at(&directory.file("own", 0o4755, tiny_elf(None)), vec![]).unwrap().is_privileged());
}

#[test]
fn segments_are_aligned_and_zero_filled() {
    let directory = Directory::new();
    let file = Executable::open(&directory.file("program", 0o755, tiny_elf(None))).unwrap();
    let mut mappings = Vec::new();
    let bias = map::map(&file, &Elf::read(&file).unwrap(), &mut mappings).unwrap();
    assert_eq!(bias % (2 << 20), 0);
    let shape = |it: &Mapping| (it.range.start.0 - bias, it.range.end.0 - bias, it.file.is_some());
    assert_eq!(mappings.iter().map(shape).collect::<Vec<_>>(), [(0, 0x1000, true), (0x1000, 0x3000, false)]);
    // SAFETY: these pages were just mapped readable, and stay so.
    let memory = unsafe { std::slice::from_raw_parts(bias as *const u8, 0x3000) };
    assert_eq!(memory[..0xb0], tiny_elf(None)[..0xb0]);
    assert!(memory[0xb0..].iter().all(|&byte| byte == 0));
}

#[test]
fn no_damaged_header_causes_a_panic() {
    let directory = Directory::new();
    for offset in 0..120 {
        for damage in [&[0][..], &[1], &[2], &[0x80], &[0xff; 8]] {
            let file = Executable::open(&directory.file("program", 0o755, patched(offset, damage))).unwrap();
            // Larger ones would take address space from other tests.
            if let Ok(elf) = Elf::read(&file)
                && elf.span().end - elf.span().start < 1 << 30
            {
                let _ = map::map(&file, &elf, &mut Vec::new());
            }
        }
    }
}
