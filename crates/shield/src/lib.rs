#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

// A module imports only from the layers before its own:
// runtime < intake < api < origin, stream, barrier < gate, fleet < source, lease < feed < registry < cache, lock, internal

mod api;
mod barrier;
mod cache;
mod feed;
mod fleet;
mod gate;
mod intake;
#[doc(hidden)]
pub mod internal;
mod lease;
mod lock;
mod origin;
mod registry;
mod runtime;
mod source;
mod stream;

pub use api::{
    BuildError, Consistency, Explanation, Flush, FlushCause, FlushCounts, Fold, GateOptions, GateState,
    GateStatus, Grouping, Invalidation, KeySink, KeyState, LastErrors, LeaseOptions, Limits, Listing,
    LoadError, LoadTimes, Loaded, Loader, OriginStatus, Owner, Pacer, Pattern, PatternError, Placeholder,
    PlaceholderKind, ReadError, Reads, Record, Served, SharedOptions, SharedStatus, SharedTier, Slot,
    SourceKey, SourceOptions, SourceStatus, StreamStatus, Subscription, SyncError, TierError, TracedTable,
    Tracing, Unpaced, WarmStatus,
};
pub use cache::*;
pub use feed::{ChangeFeed, Changes};
pub use intake::{Allowance, NoRoom};
pub use lease::LeaseSource;
pub use lock::{Lock, LockError, LockGuard, Locker};
pub use origin::Origin;
pub use registry::{Builder, Shield};
pub use source::Source;
pub use stream::Continuity;
