#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod arrange;
mod builder;
mod cache;
mod clock;
mod error;
mod feed;
mod fleet;
mod flight;
mod health;
mod intake;
mod lease;
mod loader;
mod options;
mod origin;
mod overlap;
mod pattern;
mod rehome;
mod route;
mod shield;
mod source;
mod upkeep;

pub use builder::Builder;
pub use cache::*;
#[doc(hidden)]
pub use clock::Clock;
pub use error::{BuildError, ReadError};
pub use feed::{ChangeFeed, Changes, Continuity};
pub use fleet::{
    Invalidation, Owner, Record, SharedOptions, SharedStatus, SharedTier, Slot, Subscription, TierError,
};
#[doc(hidden)]
pub use intake::BufferCharge;
pub use intake::{Allowance, NoRoom};
pub use lease::LeaseSource;
#[doc(hidden)]
pub use lease::shared::{LeaseTransport, LeaseWrite, ReplyKind, SharedLeases, SharedRead, WriteKind};
#[doc(hidden)]
pub use lease::{LeaseRead, LeaseWait};
pub use loader::{KeySink, Listing, LoadError, Loaded, Loader, SourceKey};
pub use options::{GateOptions, LeaseOptions, Limits, SourceOptions};
pub use origin::{Origin, OriginStatus};
#[doc(hidden)]
pub use overlap::Overlaps;
pub use pattern::{Pattern, PatternError, Placeholder, PlaceholderKind};
#[doc(hidden)]
pub use route::{Route, Router};
pub use shield::Shield;
pub use source::{
    Explanation, GateState, GateStatus, KeyState, LoadTimes, Reads, Served, Source, SourceStatus,
    StreamStatus, WarmStatus,
};
#[doc(hidden)]
pub use source::{Loads, Miss, Waiter};
