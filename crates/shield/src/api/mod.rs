//! The types that users and drivers see: options, errors, patterns, statuses, and the traits that drivers implement.

mod error;
mod fold;
mod grouping;
mod load_times;
mod loader;
mod misses;
mod options;
mod pacer;
mod pattern;
mod status;
mod tier;
mod traced;

pub use self::error::{BuildError, ReadError, SyncError};
pub use self::fold::Fold;
pub use self::grouping::Grouping;
pub(crate) use self::grouping::{Group, Groupings, Groups};
pub use self::load_times::LoadTimes;
pub use self::loader::{KeySink, Listing, LoadError, Loaded, Loader, SourceKey};
pub(crate) use self::loader::{LoadErrorKind, failing_on_panic};
pub use self::misses::Misses;
pub(crate) use self::misses::{ExplainedMiss, MissCounters};
pub use self::options::{Consistency, GateOptions, LeaseOptions, Limits, SourceOptions};
pub use self::pacer::{Pacer, Unpaced};
pub use self::pattern::{Pattern, PatternError, Placeholder, PlaceholderKind};
pub use self::status::{
    Explanation, GateState, GateStatus, KeyState, LastErrors, OriginStatus, Reads, Served, SharedStatus,
    SourceStatus, StreamStatus, WarmStatus,
};
pub(crate) use self::status::{ReadCounters, ReadOutcome};
pub use self::tier::{Invalidation, Owner, Record, SharedOptions, SharedTier, Slot, Subscription, TierError};
pub(crate) use self::tier::{bounded, random_token};
pub use self::traced::{Flush, FlushCause, FlushCounts, TracedTable, Tracing};
