//! Names emitted code for `perf`, which looks for them in `/tmp/perf-PID.map`.

use std::fmt::Arguments;
use std::fs::OpenOptions;
use std::io::Write;
use std::ops::Range;
use std::os::unix::fs::OpenOptionsExt;

/// The file is opened for each line, because descriptors are the guest's. A line that cannot be
/// written only leaves some code unnamed.
pub(super) fn add(code: Range<u64>, name: Arguments) {
    let path = format!("/tmp/perf-{}.map", std::process::id());
    let file =
        OpenOptions::new().append(true).create(true).mode(0o600).custom_flags(libc::O_NOFOLLOW).open(path);
    let line = format!("{:x} {:x} {name}\n", code.start, code.end - code.start);
    let _ = file.and_then(|mut file| file.write_all(line.as_bytes()));
}
