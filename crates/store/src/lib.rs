//! Tidewall's keyspace: packed entries, index, expiry, eviction and Bloom filters.
//!
//! A caller gives it the time, hashes its keys with [`Store::key`], takes their shards with [`Store::lock`],
//! and works through the [`Locked`] that it gets.

pub mod bloom;
mod budget;
mod changes;
mod collection;
mod compact;
mod contents;
mod cpu;
mod evict;
mod exclusive;
mod key;
mod lock_rules;
mod locked;
mod machine;
mod object;
mod overdraft;
pub mod packed;
mod pages;
pub mod panics;
#[doc(hidden)]
pub mod pieces;
mod policy;
mod shard;
mod shard_lock;
pub mod sizing;
mod snapshot;
mod sources;
mod space;
mod stamp;
mod store;
#[doc(hidden)]
pub mod sync;
mod table;
mod upkeep;

pub use budget::{Budget, Charge, GarbageCounts, OutOfMemory, Purpose, heap_size};
pub use changes::{Change, Interest, Observer};
pub use collection::{Collection, EditError, Kind, WrongType};
pub use compact::{Compactor, Pace};
pub use contents::Contents;
pub use evict::{Cost, Usage};
pub use exclusive::Exclusive;
pub use key::{Key, SpaceId};
pub use locked::{Census, Fill, Flushed, Locked, NegativeEntry, Stats};
pub use object::Value;
pub use overdraft::{Overdraft, Pressure};
pub use policy::{ExpireMode, Policy, Tuning};
pub use snapshot::{Placement, Recorder, Snapshot};
pub use space::Ticket;
pub use stamp::Stamp;
pub use store::{Store, StoreOptions};
pub use table::Entry;
#[doc(hidden)]
pub use table::SampledEntry;
