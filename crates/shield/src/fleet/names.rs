//! The keys that nodes use in the shared tier.

use bytes::Bytes;
use xxhash_rust::xxh3::xxh3_64;

use crate::api::Group;

/// It does not name the source, so that an invalidation covers every definition of it.
pub(crate) fn value(db: usize, key: &[u8]) -> Bytes {
    [format!("v{db}:").as_bytes(), key].concat().into()
}

pub(crate) fn generation(source: &str) -> Bytes {
    format!("g:{source}").into()
}

pub(crate) fn group(source: &str, group: Group) -> Bytes {
    format!("t:{source}:{:016x}", group.0).into()
}

pub(crate) fn listing(source: &str) -> Bytes {
    format!("w:{source}").into()
}

pub(crate) fn listing_page(listing: u128, page: usize) -> Bytes {
    format!("p:{listing:032x}:{page}").into()
}

/// Stands for a name when its lock is released. A collision only wakes a waiter early.
pub(crate) fn digest(name: &[u8]) -> u64 {
    xxh3_64(name)
}
