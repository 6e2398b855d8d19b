//! The options that say which findings count, for a run and for saved findings alike.

use clap::Args;

#[derive(Args)]
pub struct SelectionArgs {
    /// Only this thread: number, name or start function
    #[arg(long, value_name = "PATTERN")]
    thread: Vec<String>,

    /// Drop findings that involve only such threads
    #[arg(long, value_name = "PATTERN", hide_short_help = true)]
    exclude_thread: Vec<String>,

    /// Only accesses by this program or library
    #[arg(long, value_name = "GLOB")]
    module: Vec<String>,

    /// Drop findings whose accesses are all made by such modules
    #[arg(long, value_name = "GLOB", hide_short_help = true)]
    exclude_module: Vec<String>,
}

impl SelectionArgs {
    pub fn filter(self) -> reports::Filter {
        reports::Filter {
            threads: self.thread,
            exclude_threads: self.exclude_thread,
            modules: self.module,
            exclude_modules: self.exclude_module,
        }
    }
}
