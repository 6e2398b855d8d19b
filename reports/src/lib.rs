//! Findings as data, their filters and their output formats.
//!
//! The detector builds a [`Finding`] and gives it to its process's [`Reporter`], which filters it, merges it
//! with others of the same cause and writes it. A [`Report`] is what many saved runs add up to.
//! `docs/reports.md` describes the outputs.
//!
//! Invariant: this crate knows nothing of the running guest, but shares its process. There it holds no
//! descriptor between calls, starts no thread, and never writes to descriptor 2.

#![forbid(unsafe_code)]

mod baseline;
mod cause;
mod destination;
mod dialect;
mod documents;
mod error;
mod escape;
mod files;
mod filter;
mod finding;
mod frame;
mod json;
mod ledger;
mod misuse;
mod name;
mod options;
mod output;
mod outputs;
mod parallel;
mod process;
mod reporter;
mod rules;
mod saved;
mod snapshot;
mod source;
mod spool;
mod summary;
mod suppressions;
mod tally;
mod text;
mod variety;

pub use cause::CauseId;
pub use dialect::ValgrindManners;
pub use documents::{Format, Invocation};
pub use error::Error;
pub use escape::text_from_bytes;
pub use filter::Filter;
pub use finding::{
    Crash, Event, Finding, HeldLock, Kind, Lock, LockKind, LockMode, Memory, Process, Thread, What,
};
pub use frame::{Frame, Stack};
pub use json::{FORMAT_VERSION, Header, Line};
pub use misuse::Misuse;
pub use name::{Name, Nature, Viewpoint};
pub use options::{Generate, Options, Sink};
pub use output::names_folder;
pub use reporter::Reporter;
pub use rules::Rules;
pub use saved::Report;
pub use snapshot::{Occasion, Snapshot, ThreadState};
pub use summary::{Cause, Limit, Outcome, Summary, Suppressed};
pub use text::TextFormat;
