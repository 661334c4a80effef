//! Redis and Valkey as the tier that several nodes share.

mod address;
mod check;
mod deployment;
mod dial;
pub(crate) mod fingerprint;
mod fingerprinted;
mod hidden;
mod link;
mod pool;
mod room;
mod script;
mod shard;
mod tier;
mod topology;
mod url;
mod watcher;

#[doc(hidden)]
pub use address::Address;
pub use deployment::Deployment;
#[doc(hidden)]
pub use dial::Stream;
pub use fingerprint::fingerprint;
pub(crate) use fingerprinted::Fingerprinted;
#[doc(hidden)]
pub use hidden::Scanned;
pub use tier::RedisTier;
#[doc(hidden)]
pub use topology::{SLOTS, SlotRange, slot_of};
#[doc(hidden)]
pub use watcher::{Lookup, TopologyWatch};
