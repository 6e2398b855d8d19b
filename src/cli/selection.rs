//! The options that say which findings count, for a run and for saved findings alike.

use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, ValueHint};
use reports::{Filter, Kind, Options, Rules};

const KINDS: [Kind; 5] = [Kind::DataRace, Kind::UseAfterFree, Kind::LockOrder, Kind::Deadlock, Kind::Misuse];

#[derive(Args)]
pub struct SelectionArgs {
    /// Fail only for findings that this --json file lacks
    #[arg(long, value_name = "FILE", value_hint = ValueHint::AnyPath)]
    baseline: Vec<PathBuf>,

    /// Hide findings, in Valgrind's or TSan's syntax
    #[arg(long, value_name = "FILE")]
    suppressions: Vec<PathBuf>,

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

    /// Only this kind, such as data-race or lock-order
    #[arg(long, value_parser = kinds(), value_delimiter = ',', ignore_case = true, hide_possible_values = true)]
    kind: Vec<Kind>,

    /// Drop findings of this kind
    #[arg(long, value_name = "KIND", value_parser = kinds(), value_delimiter = ',', ignore_case = true)]
    #[arg(hide_short_help = true)]
    exclude_kind: Vec<Kind>,

    /// Only findings with this source file in a stack
    #[arg(long, value_name = "GLOB")]
    file: Vec<String>,

    /// Only findings with this function in a stack
    #[arg(long, value_name = "GLOB")]
    function: Vec<String>,
}

fn kinds() -> impl TypedValueParser<Value = Kind> {
    let named = |name: String| KINDS.into_iter().find(|kind| kind.name().eq_ignore_ascii_case(&name));
    PossibleValuesParser::new(KINDS.map(Kind::name)).map(move |name| named(name).unwrap_or_default())
}

impl SelectionArgs {
    /// If a file cannot be loaded, `options` are still fit to record that.
    pub fn apply(self, options: &mut Options) -> Result<(), reports::Error> {
        options.filter = Filter {
            threads: self.thread,
            exclude_threads: self.exclude_thread,
            modules: self.module,
            exclude_modules: self.exclude_module,
            kinds: self.kind,
            exclude_kinds: self.exclude_kind,
            files: self.file,
            functions: self.function,
        };
        options.inputs.extend(self.suppressions.iter().chain(&self.baseline).cloned());
        options.rules = Rules::load(&self.suppressions, &self.baseline)?;
        Ok(())
    }
}
