//! What only Tidewall's server, its drivers and their tests use. It may change in any release.
//!
//! The methods that go with these types are hidden too. Most are in `impl` blocks that are marked "For the server".

pub use crate::api::Misses;
pub use crate::barrier::Barrier;
pub use crate::feed::Turns;
pub use crate::intake::BufferCharge;
pub use crate::lease::shared::{LeaseTransport, LeaseWrite, ReplyKind, SharedLeases, SharedRead, WriteKind};
pub use crate::lease::{LeaseRead, LeaseReader, LeaseWait};
pub use crate::registry::{Overlaps, Route, RouteTable, Routes};
pub use crate::runtime::Clock;
pub use crate::source::{Loads, Miss, ValueRef, Waiter};
