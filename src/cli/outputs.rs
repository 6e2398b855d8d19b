//! The options that say where findings go, for a run and for saved findings alike.

use std::path::PathBuf;

use clap::Args;

#[derive(Args)]
pub struct OutputArgs {
    /// Save findings as JSON Lines
    #[arg(long, value_name = "FILE")]
    pub json: Option<PathBuf>,

    /// Write the text report there
    #[arg(long, value_name = "FILE")]
    pub log_file: Option<PathBuf>,

    /// The status for findings; 0 keeps the program's own
    #[arg(long, value_name = "N", default_value_t = 66, hide_default_value = true)]
    pub error_exitcode: u8,

    /// Print the C library's frames too
    #[arg(long, hide_short_help = true)]
    pub show_runtime_frames: bool,
}
