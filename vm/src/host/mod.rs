//! What the engine needs of the processor and the kernel, behind safe functions.

pub(crate) mod call;
pub(crate) mod file;
mod mem;
mod placement;
pub(crate) mod preserved;
pub(crate) mod region;
pub(crate) mod thread;
mod unseen;
pub(crate) mod vector;
