//! Hashes, lists, sets and sorted sets, packed when small, and streams.

#![forbid(unsafe_code)]
#![doc(hidden)]

pub mod geo;
pub mod hash;
pub mod hyperloglog;
pub mod list;
pub mod members;
pub mod set;
pub mod sorted_set;
pub mod stream;
