//! Ending with a complaint.

use std::fmt::Display;
use std::io::Write;

/// The status for a bad option, or for a file that an option names and that cannot be used.
pub const USAGE: i32 = 2;

pub fn fail(error: impl Display, status: i32) -> ! {
    let _ = writeln!(std::io::stderr(), "unsnarl: {error}");
    std::process::exit(status)
}
