//! The commands, a family to a file, each row beside its handler.

mod bitmaps;
mod bloom;
mod client;
mod command;
mod config;
mod connection;
mod counters;
mod doctor;
mod dump;
mod expiry;
mod hashes;
mod hyperloglog;
mod info;
mod keys;
mod keyspace;
mod lcs;
mod lists;
mod memory;
mod module;
pub(crate) mod persistence;
pub(crate) mod reload;
pub(crate) mod report;
pub(crate) mod scripts;
mod set;
mod sets;
mod shared_only;
mod sort;
mod sorted_sets;
mod sources;
mod strings;
pub(crate) mod table;
mod transaction;

pub(crate) use self::transaction::Transaction;

pub(crate) use crate::state::server::REDIS_VERSION;
pub(crate) const TIDEWALL_VERSION: &str = env!("CARGO_PKG_VERSION");
