//! Findings as data, their filters and their output formats.
//!
//! The detector builds a [`Finding`] and gives it to its process's [`Reporter`], which filters it, merges it
//! with others of the same cause and writes it. `docs/reports.md` describes the outputs.
//!
//! Invariant: this crate knows nothing of the running guest, but shares its process. It holds no
//! descriptor between calls, starts no thread, and never writes to descriptor 2.

#![forbid(unsafe_code)]

mod cause;
mod destination;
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
mod reporter;
mod snapshot;
mod source;
mod spool;
mod summary;
mod tally;
mod text;

pub use cause::CauseId;
pub use escape::text_from_bytes;
pub use filter::Filter;
pub use finding::{
    Crash, Event, Finding, HeldLock, Kind, Lock, LockKind, LockMode, Memory, Process, Thread, What,
};
pub use frame::{Frame, Stack};
pub use json::{FORMAT_VERSION, Header, Line};
pub use misuse::Misuse;
pub use name::{Name, Nature, Viewpoint};
pub use options::{Options, Sink};
pub use reporter::{Error, Reporter};
pub use snapshot::{Occasion, Snapshot, ThreadState};
pub use summary::{Cause, Limit, Outcome, Summary};
pub use text::TextFormat;
