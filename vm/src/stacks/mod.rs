//! Call stacks: the live one of each thread, and the interned ones that outlive it.

mod contexts;
mod live;
mod shadow;
mod switch;

pub(crate) use contexts::Contexts;
pub use contexts::StackId;
pub use live::{Activation, LiveStack};
pub(crate) use shadow::{FRAME_SIZE, Frame, ShadowStack, make_room};
pub(crate) use switch::{Parked, Switch};
